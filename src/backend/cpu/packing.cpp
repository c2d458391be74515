// Conversion between Darknet's weight layout [filter, channel, ky, kx] and the GEMM's packed panels.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/packing.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

void pack_weight_panel(const ConvProblem& conv, const WeightView& weights, int group, int panel, float* dst,
                       const PanelStrides& dst_strides) {
  const PanelLayout panels(conv.get_filters_per_group());
  const int channel_count = conv.get_channels_per_group();
  const int kernel_area = conv.get_window().get_kernel_area();
  const int valid_columns = panels.get_valid_columns(panel);
  // Blocked transpose: channel_block channels of every filter at a time, so that both src and dst stay in the cache.
  const int channel_block = kernel_area == 1 ? cache_line_floats : 8;
  for (int channel_begin = 0; channel_begin < channel_count; channel_begin += channel_block) {
    const int channel_end = std::min(channel_count, channel_begin + channel_block);
    for (int column = 0; column < panels.width; ++column) {
      const int filter = panel * panels.width + std::min(column, valid_columns - 1);
      const float scale = column >= valid_columns ? 0
                          : weights.scales        ? weights.scales[group * panels.column_count + filter]
                                                  : 1;
      const float* src = weights.data + group * weights.group_stride + filter * weights.filter_stride;
      const Index src_stride = weights.channel_stride;
      for (int kernel_index = 0; kernel_index < kernel_area; ++kernel_index, src += weights.spatial_stride) {
        float* dst_column = dst + kernel_index * dst_strides.kernel_index + column / lane_count * dst_strides.vector +
                            column % lane_count;
        for (Index c = channel_begin; c < channel_end; ++c)
          dst_column[c * dst_strides.channel] = scale * src[c * src_stride];
      }
    }
  }
}

void pack_matrices(CpuContext& context, const PackedMatrixLayout& layout, int matrix_count, float* packed,
                   const std::function<void(int, int, float*)>& fill_panel) {
  const PanelLayout& panels = layout.panels;
  const int total_panels = matrix_count * panels.count;
  const int task_count = context.choose_task_count(total_panels, matrix_count * layout.get_total_floats());
  const bool skip_conversion = !layout.is_int16 && !layout.is_narrow();
  context.parallel_for(
      task_count, skip_conversion ? 0 : Index{layout.k} * panels.width, [&](int task, float* fp32_panel) {
        const Range task_range = Range::get_partition(total_panels, task_count, task);
        for (int item = static_cast<int>(task_range.begin); item < task_range.end; ++item) {
          float* dst = packed + item * layout.get_panel_floats();
          fill_panel(item / panels.count, item % panels.count, skip_conversion ? dst : fp32_panel);
          if (layout.is_int16)
            quantize_columns_int16(fp32_panel, panels.width, layout.k, panels.width, dst, panels.width);
          if (layout.is_narrow()) pack_narrow_panel(fp32_panel, layout.k, dst);
        }
      });
}

void reduce_partial_wgrads(CpuContext& context, const ConvProblem& conv, const float* partials, int split_count,
                           float* grad_weight) {
  const PanelLayout panels(conv.get_filters_per_group());
  const Index split_floats = Index{conv.geometry.groups} * panels.get_padded_columns() * conv.get_gemm_k();
  const int channel_count = conv.get_channels_per_group();
  const int kernel_area = conv.get_window().get_kernel_area();
  const int vector_count = ceil_div(panels.column_count, lane_count);
  context.parallel_for_ranges(Index{conv.geometry.groups} * vector_count, split_count * split_floats, [&](Range range) {
    for (Index item = range.begin; item < range.end; ++item) {
      const Index group = item / vector_count;
      const int first_filter = static_cast<int>(item % vector_count) * lane_count;
      const int valid_columns = std::min(lane_count, panels.column_count - first_filter);
      const float* panel_data =
          partials + (group * panels.count + first_filter / panels.width) * conv.get_gemm_k() * panels.width;
      float* dst = grad_weight + (group * panels.column_count + first_filter) * conv.get_gemm_k();
      for (int c = 0; c < channel_count; ++c)
        for (int kernel_index = 0; kernel_index < kernel_area; ++kernel_index, ++dst) {
          const float* src =
              panel_data + (Index{kernel_index} * channel_count + c) * panels.width + first_filter % panels.width;
          Vec sum = zeros();
          for (int split = 0; split < split_count; ++split) sum += load(src + split * split_floats);
          std::array<float, lane_count> lane_sums{};
          store(sum, lane_sums.data());
          for (int lane = 0; lane < valid_columns; ++lane)
            dst[Index{lane} * channel_count * kernel_area] += lane_sums[lane];
        }
    }
  });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
