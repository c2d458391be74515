// Renders augmented samples. The compiler auto-vectorizes the loops of ops/augmentation_rows.hpp for each target.

#include "backend/cpu/prelude.hpp"
#include "ops/augmentation_rows.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/augmentation.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// Flattening compiles the shared code with this function's target attribute.
HWY_NOINLINE HWY_FLATTEN void render_rows(const AugmentationBatch& batch, int batch_index, Shape shape, int begin_y,
                                          int end_y, float* output) {
  render_sample_rows(batch.plans[batch_index], batch.unblurred_rects, shape, begin_y, end_y, output);
}

}  // namespace

void render_samples(CpuContext& context, const AugmentationBatch& batch, const FloatTensor& output) {
  constexpr int rows_per_task = 64;  // a blurred task also warps the rows around its own
  const int tasks_per_sample = ceil_div(output.h, rows_per_task);
  const bool is_dense = output.pixel_stride == output.c;
  const Index scratch_floats = is_dense ? 0 : Index{rows_per_task} * output.w * output.c;
  context.parallel_for(output.n * tasks_per_sample, scratch_floats, [&](int task, float* scratch) {
    const int batch_index = task / tasks_per_sample;
    const int begin_y = task % tasks_per_sample * rows_per_task;
    const int end_y = std::min(begin_y + rows_per_task, output.h);
    float* first_row = output.at(batch_index, begin_y, 0);
    render_rows(batch, batch_index, {.c = output.c, .h = output.h, .w = output.w}, begin_y, end_y,
                is_dense ? first_row : scratch);
    for (Index pixel = 0; !is_dense && pixel < Index{end_y - begin_y} * output.w; ++pixel)
      std::copy_n(scratch + pixel * output.c, output.c, first_row + pixel * output.pixel_stride);
  });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
