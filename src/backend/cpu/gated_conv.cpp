// A pointwise convolution with an OutputGate. It computes the panels that contain a gate channel for every pixel, and
// the other panels only for the pixels that pass. Each value that it writes equals that of the full GEMM.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gated_conv.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

bool has_gate_channel(const OutputGate& gate, const PanelLayout& panels, int panel) {
  const int first_column = panel * panels.width;
  const int next_gate_channel =
      gate.first_channel + round_up(std::max(first_column - gate.first_channel, 0), gate.channel_stride);
  return next_gate_channel < first_column + panels.get_valid_columns(panel);
}

/// Returns the first range within `pixels` that starts and ends with a pixel that passes, or an empty range.
Range find_passing_pixels(const OutputGate& gate, const FloatTensor& output, Range pixels) {
  // Computing a gap this short costs less than loading the weights for another range.
  constexpr int max_gap = 6;
  Range result;
  for (Index pixel = pixels.begin; pixel < pixels.end && (result.size() == 0 || pixel <= result.end + max_gap); ++pixel)
    for (int c = gate.first_channel; c < output.c; c += gate.channel_stride)
      if (output.at(pixel)[c] > gate.threshold)
        result = {.begin = result.size() == 0 ? pixel : result.begin, .end = pixel + 1};
  return result;
}

}  // namespace

bool is_gating_profitable(const ConvProblem& conv, const OutputGate& gate) {
  return conv.is_pointwise() && conv.geometry.groups == 1 && gate.channel_stride > PanelLayout(conv.output.c).width;
}

void run_gated_conv(CpuContext& context, const ConvProblem& conv, const float* packed_weights,
                    const EpilogueArgs& epilogue, const OutputGate& gate) {
  const PackedMatrixLayout layout = get_gemm_conv_layout(conv);
  const auto compute_panels = [&](Range pixels, bool selects_gate_panels, float* scratch) {
    bool is_a_in_scratch = false;
    for (int panel = 0; panel < layout.panels.count; ++panel)
      if (has_gate_channel(gate, layout.panels, panel) == selects_gate_panels)
        gemm_packed(make_pointwise_gemm_args(conv, /*group=*/0, pixels, epilogue), layout, packed_weights,
                    {.begin = panel, .end = panel + 1}, scratch, std::exchange(is_a_in_scratch, true));
  };
  // The partition has one panel, because a task needs every gate channel of its pixels.
  const GemmPartition partition(
      context.get_thread_count(),
      {.m = conv.output.get_pixel_count(), .panel_count = 1, .tile_m = layout.panels.get_tile_m()},
      /*max_block_m=*/96, TaskSplit::rows);
  partition.run(context, partition.get_max_block_m() * layout.get_int16_row_stride(),
                [&](const GemmTask& task, float* scratch) {
                  compute_panels(task.rows, /*selects_gate_panels=*/true, scratch);
                  for (Range pixels = find_passing_pixels(gate, conv.output, task.rows); pixels.size() > 0;
                       pixels = find_passing_pixels(gate, conv.output, {.begin = pixels.end, .end = task.rows.end}))
                    compute_panels(pixels, /*selects_gate_panels=*/false, scratch);
                });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
