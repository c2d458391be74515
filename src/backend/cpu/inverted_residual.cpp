// Fused inverted residual block (MBConv): 1x1 expand, depthwise, 1x1 project. It processes a few rows at a time, so
// the expanded tensors stay in the core's cache and the block needs one thread barrier instead of three.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/inverted_residual.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// Computes a range of output rows of one image. The scratch buffer holds a ring buffer of expanded rows
/// [ring_height_, input W, expanded C], the depthwise output [project_row_count_, output W, expanded C], and the
/// quantized A operand of an INT16 GEMM.
class RowTileKernel {
 public:
  RowTileKernel(const FusedStage& expand, const FusedStage& depthwise, const FusedStage& project)
      : expand_(expand),
        depthwise_(depthwise),
        project_(project),
        expand_layout_(get_layout(expand)),
        project_layout_(get_layout(project)),
        window_(depthwise.conv.get_window()),
        expanded_(depthwise.conv.input),
        depthwise_output_(depthwise.conv.output),
        expand_row_count_(choose_rows_per_gemm(expanded_)),
        project_row_count_(choose_rows_per_gemm(depthwise_output_)),
        ring_height_(expand.packed_weights
                         ? round_up(expand_row_count_ + (window_.size - 1) * window_.dilation, expand_row_count_)
                         : expanded_.h) {
    if (expand.packed_weights) expanded_.pixel_stride = round_up(expanded_.c, lane_count);
    if (project.packed_weights) depthwise_output_.pixel_stride = round_up(depthwise_output_.c, lane_count);
  }

  [[nodiscard]] Index get_scratch_floats() const {
    return get_ring_floats() + get_depthwise_floats() +
           std::max(Index{expand_row_count_} * expanded_.w * expand_layout_.get_int16_row_stride(),
                    Index{project_row_count_} * depthwise_output_.w * project_layout_.get_int16_row_stride());
  }

  /// `is_continuation` states that the last call with this `scratch` computed the preceding rows of the same image.
  void run(int batch_index, Range rows, bool is_continuation, float* scratch) const {
    float* depthwise_rows = scratch + get_ring_floats();
    float* int16_scratch = depthwise_rows + get_depthwise_floats();
    FloatTensor expanded = expanded_.slice_batch(batch_index, 1);
    if (expand_.packed_weights) expanded.data = scratch;
    const auto get_input_row_end = [&](Index y) {
      return static_cast<int>(depthwise_.conv.get_input_rows({.begin = y, .end = y + 1}).end);
    };
    auto expanded_end = static_cast<int>(depthwise_.conv.get_input_rows(rows).begin);
    if (is_continuation) expanded_end = std::max(expanded_end, get_input_row_end(rows.begin - 1));
    for (int row_begin = static_cast<int>(rows.begin); row_begin < rows.end; row_begin += project_row_count_) {
      const int row_end = std::min(static_cast<int>(rows.end), row_begin + project_row_count_);
      for (int y = row_begin; y < row_end; ++y) {
        while (expand_.packed_weights && expanded_end < get_input_row_end(y)) {
          const int next_expanded_end =
              std::min(round_up(expanded_end + 1, expand_row_count_), get_input_row_end(rows.end - 1));
          const FloatTensor& input = expand_.conv.input;
          run_pointwise_gemm(expand_, expand_layout_,
                             {.a = input.at(batch_index, expanded_end, 0),
                              .a_stride_m = input.pixel_stride,
                              .c = expanded.at(0, expanded_end % ring_height_, 0),
                              .ldc = expanded.pixel_stride,
                              .m = (next_expanded_end - expanded_end) * expanded.w,
                              .epilogue = expand_.epilogue},
                             int16_scratch);
          expanded_end = next_expanded_end;
        }
        FloatTensor output_row = depthwise_output_;
        output_row.data = project_.packed_weights
                              ? depthwise_rows + Index{y - row_begin} * output_row.w * output_row.pixel_stride
                              : output_row.at(batch_index, y, 0);
        depthwise_conv_row(window_, expanded, ring_height_, depthwise_.packed_weights, y, output_row,
                           depthwise_.epilogue.offset_by(output_row.get_pixel_index(batch_index, y, 0), 0));
      }
      if (!project_.packed_weights) continue;
      const FloatTensor& output = project_.conv.output;
      run_pointwise_gemm(
          project_, project_layout_,
          {.a = depthwise_rows,
           .a_stride_m = depthwise_output_.pixel_stride,
           .c = output.at(batch_index, row_begin, 0),
           .ldc = output.pixel_stride,
           .m = (row_end - row_begin) * output.w,
           .epilogue = project_.epilogue.offset_by(output.get_pixel_index(batch_index, row_begin, 0), 0)},
          int16_scratch);
    }
  }

 private:
  /// The image rows that give a GEMM M >= 40, which amortizes its setup cost.
  static int choose_rows_per_gemm(const FloatTensor& tensor) { return ceil_div(40, tensor.w); }

  static PackedMatrixLayout get_layout(const FusedStage& stage) {
    return stage.packed_weights ? get_gemm_conv_layout(stage.conv) : PackedMatrixLayout(1, 1, /*use_int16=*/false);
  }

  static void run_pointwise_gemm(const FusedStage& stage, const PackedMatrixLayout& layout, const GemmArgs& args,
                                 float* int16_scratch) {
    gemm_packed(args, layout, stage.packed_weights, {.end = layout.panels.count}, int16_scratch);
  }

  [[nodiscard]] Index get_ring_floats() const {
    return expand_.packed_weights ? Index{ring_height_} * expanded_.w * expanded_.pixel_stride : 0;
  }
  [[nodiscard]] Index get_depthwise_floats() const {
    return project_.packed_weights ? Index{project_row_count_} * depthwise_output_.w * depthwise_output_.pixel_stride
                                   : 0;
  }

  const FusedStage &expand_, &depthwise_, &project_;
  PackedMatrixLayout expand_layout_, project_layout_;
  Window window_;
  FloatTensor expanded_, depthwise_output_;
  int expand_row_count_, project_row_count_, ring_height_;
};

}  // namespace

void run_inverted_residual_block(CpuContext& context, const FusedStage& expand, const FusedStage& depthwise,
                                 const FusedStage& project) {
  const RowTileKernel kernel(expand, depthwise, project);
  const FloatTensor& output = depthwise.conv.output;
  // Several tiles per thread balance the load. Only a stolen tile recomputes its halo rows.
  constexpr int min_tile_height = 4;
  const int tiles_per_image =
      std::min(output.h, ceil_div(context.get_thread_count(), output.n) *
                             std::clamp(output.h / (min_tile_height * context.get_thread_count()), 1, 16));
  context.parallel_for_with_history(
      output.n * tiles_per_image, kernel.get_scratch_floats(), [&](int task, int previous_task, float* scratch) {
        const int tile = task % tiles_per_image;
        kernel.run(task / tiles_per_image, Range::get_partition(output.h, tiles_per_image, tile),
                   /*is_continuation=*/tile > 0 && previous_task == task - 1, scratch);
      });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
