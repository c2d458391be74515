// Convolution as im2col + GEMM for each group, with M = output pixels, N = filters and K = kernel area x channels.
// im2col runs on one cache-sized block of pixels at a time. A pointwise convolution uses its input as A with no copy.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_conv.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

Index get_gemm_packed_floats(const ConvProblem& conv) {
  return conv.geometry.groups * get_gemm_conv_layout(conv).get_total_floats();
}

/// Writes [group, panel, kernel_index, channel, filter in the panel].
void pack_gemm_weights(CpuContext& context, const ConvProblem& conv, const WeightView& weights, float* packed_weights) {
  const PackedMatrixLayout layout = get_gemm_conv_layout(conv);
  const Index width = layout.panels.width;
  pack_matrices(context, layout, conv.geometry.groups, packed_weights, [&](int group, int panel, float* dst) {
    pack_weight_panel(conv, weights, group, panel, dst,
                      {.channel = width, .kernel_index = conv.get_channels_per_group() * width});
  });
}

void run_gemm_conv(CpuContext& context, const ConvProblem& conv, const float* packed_weights,
                   const EpilogueArgs& epilogue) {
  const PackedMatrixLayout layout = get_gemm_conv_layout(conv);
  const PanelLayout& panels = layout.panels;
  const int k = conv.get_gemm_k();
  const Index m = conv.output.get_pixel_count();
  // A block has enough rows to amortize loading the weights, and few enough for its part of A to stay in the cache.
  const Index max_block_m = std::clamp(block_sizes.block_a_floats / k, 96, 768);
  const GemmPartition partition(context.get_thread_count(), panels.make_gemm_shape(m, conv.geometry.groups),
                                max_block_m, layout.fits_in_cache() ? TaskSplit::rows : TaskSplit::panels);
  // Cached weights are cheap to reload, so then each GEMM takes only as many rows as fit in the L1 cache.
  const int row_granularity = 4 * panels.get_tile_m();
  const Index rows_per_gemm =
      layout.fits_in_cache() ? round_up(block_sizes.l1_budget_floats / (k + panels.column_count) + 1, row_granularity)
                             : max_block_m + row_granularity;
  const Index im2col_stride = PackedMatrixLayout::pad_stride(k);
  const Index im2col_floats =
      conv.is_pointwise() ? 0 : round_up<Index>(rows_per_gemm * im2col_stride + 2 * lane_count, cache_line_floats);

  partition.run(context, im2col_floats + rows_per_gemm * layout.get_int16_row_stride(),
                [&](const GemmTask& task, float* im2col_buffer) {
                  const bool is_a_in_scratch = !task.has_new_rows && task.rows.size() <= rows_per_gemm;
                  for (Index first_pixel = task.rows.begin; first_pixel < task.rows.end; first_pixel += rows_per_gemm) {
                    const Range rows{.begin = first_pixel, .end = std::min(task.rows.end, first_pixel + rows_per_gemm)};
                    GemmArgs args = make_pointwise_gemm_args(conv, task.group, rows, epilogue);
                    args.is_streaming = true;
                    if (!conv.is_pointwise()) {
                      if (!is_a_in_scratch) im2col(conv, task.group, rows, im2col_buffer, im2col_stride);
                      args.a = im2col_buffer;
                      args.a_stride_m = im2col_stride;
                    }
                    gemm_packed(args, layout, packed_weights + task.group * layout.get_total_floats(), task.panels,
                                im2col_buffer + im2col_floats, is_a_in_scratch);
                  }
                });
}

}  // namespace

PackedMatrixLayout get_gemm_conv_layout(const ConvProblem& conv) {
  return {conv.get_gemm_k(), conv.get_filters_per_group(),
          conv.allow_int16 && is_int16_profitable(conv.get_gemm_k(), conv.get_filters_per_group())};
}

GemmArgs make_pointwise_gemm_args(const ConvProblem& conv, int group, Range pixels, const EpilogueArgs& epilogue) {
  const int first_filter = group * conv.get_filters_per_group();
  return {.a = conv.input.at(pixels.begin) + Index{group} * conv.get_channels_per_group(),
          .a_stride_m = conv.input.pixel_stride,
          .c = conv.output.at(pixels.begin) + first_filter,
          .ldc = conv.output.pixel_stride,
          .m = pixels.size(),
          .epilogue = epilogue.offset_by(pixels.begin, first_filter)};
}

CpuConvAlgorithm get_gemm_conv_algorithm() {
  return {.get_packed_floats = get_gemm_packed_floats, .pack_weights = pack_gemm_weights, .run = run_gemm_conv};
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
