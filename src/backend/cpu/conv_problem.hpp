#pragma once

#include <utility>

#include "backend/cpu/context.hpp"
#include "backend/cpu/epilogue_args.hpp"

namespace nightjar::cpu {

/// A convolution's geometry and its NHWC tensors. In dgrad `input` is grad_input; in dgrad and wgrad `output` is
/// grad_output.
struct ConvProblem {
  ConvGeometry geometry;
  FloatTensor input, output;
  bool allow_int16 = false;  // whether GEMMs may use INT16 operands
  /// The rows of the top padding that are part of `input`, because it is a slice of a taller tensor. Only the forward
  /// pass without groups supports them.
  int top_halo_rows = 0;

  [[nodiscard]] const Window& get_window() const { return geometry.window; }
  [[nodiscard]] int get_channels_per_group() const { return input.c / geometry.groups; }
  [[nodiscard]] int get_filters_per_group() const { return output.c / geometry.groups; }
  /// K of the im2col GEMM: channels per group x kernel area.
  [[nodiscard]] int get_gemm_k() const { return get_channels_per_group() * get_window().get_kernel_area(); }
  [[nodiscard]] bool is_depthwise() const { return geometry.is_depthwise(input.c, output.c); }
  [[nodiscard]] bool is_pointwise() const { return geometry.is_pointwise(); }

  /// The rows of `input` that `output_rows` depend on.
  [[nodiscard]] Range get_input_rows(Range output_rows) const {
    const Window& window = get_window();
    return {
        .begin = std::max(window.get_input_index(static_cast<int>(output_rows.begin), 0), 0),
        .end = std::min(window.get_input_index(static_cast<int>(output_rows.end) - 1, window.size - 1) + 1, input.h)};
  }

  /// The convolution that computes `output_rows` of one image.
  [[nodiscard]] ConvProblem slice_rows(int batch_index, Range output_rows) const {
    const auto slice_tensor = [&](FloatTensor tensor, Range rows) {
      if (tensor) tensor.data = tensor.at(batch_index, static_cast<int>(rows.begin), 0);
      tensor.n = 1;
      tensor.h = rows.size();
      return tensor;
    };
    const Range input_rows = get_input_rows(output_rows);
    return {.geometry = geometry,
            .input = slice_tensor(input, input_rows),
            .output = slice_tensor(output, output_rows),
            .allow_int16 = allow_int16,
            .top_halo_rows = static_cast<int>(output_rows.begin * get_window().stride - input_rows.begin)};
  }
};

/// A strided view of weights in Darknet's layout [filter, channel, ky, kx], for the forward convolution or for dgrad.
struct WeightView {
  const float* data = nullptr;
  const float* scales = nullptr;  // one per filter; may be null
  Index group_stride = 0, filter_stride = 0, channel_stride = 0, spatial_stride = 1;
  int filters_per_group = 0;

  static WeightView make_forward(const ConvProblem& conv, const float* weights, const float* scales) {
    return {.data = weights,
            .scales = scales,
            .group_stride = Index{conv.get_gemm_k()} * conv.get_filters_per_group(),
            .filter_stride = conv.get_gemm_k(),
            .channel_stride = conv.get_window().get_kernel_area(),
            .filters_per_group = conv.get_filters_per_group()};
  }

  /// For stride-1 dgrad: swaps the filter and channel axes, and rotates the kernel by 180 degrees.
  static WeightView make_flipped(const ConvProblem& conv, const float* weights) {
    WeightView view = make_forward(conv, weights + conv.get_window().get_kernel_area() - 1, nullptr);
    std::swap(view.filter_stride, view.channel_stride);
    view.spatial_stride = -1;
    return view;
  }

  [[nodiscard]] float at(int group, int filter, int channel, int kernel_index) const {
    const float weight =
        data[group * group_stride + filter * filter_stride + channel * channel_stride + kernel_index * spatial_stride];
    return scales ? weight * scales[group * filters_per_group + filter] : weight;
  }
};

/// A convolution algorithm. pack_weights() writes get_packed_floats() floats in the layout that run() reads.
struct CpuConvAlgorithm {
  Index (*get_packed_floats)(const ConvProblem&);
  void (*pack_weights)(CpuContext&, const ConvProblem&, const WeightView&, float* packed_weights);
  void (*run)(CpuContext&, const ConvProblem&, const float* packed_weights, const EpilogueArgs&);
};

/// One layer of a fused kernel. `packed_weights` is null if the layer is absent or is not a convolution.
struct FusedStage {
  ConvProblem conv;
  const float* packed_weights = nullptr;
  EpilogueArgs epilogue;
  CpuConvAlgorithm algorithm{};
};

}  // namespace nightjar::cpu
