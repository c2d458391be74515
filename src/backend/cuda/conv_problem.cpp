#include "backend/cuda/conv_problem.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/format.hpp"

namespace nightjar::cuda {
namespace {

/// Along one axis, the kernel positions that read the inputs with coordinate mod stride == `remainder`. They are evenly
/// spaced. `output_offset` is the output coordinate that reads input `remainder` through `first_position`.
struct DgradAxisPhase {
  int first_position = 0, position_stride, position_count, output_offset;

  DgradAxisPhase(const Window& window, int remainder)
      : position_stride(window.stride / std::gcd(window.stride, window.dilation)) {
    while (first_position < window.size && (remainder - window.get_input_index(0, first_position)) % window.stride != 0)
      ++first_position;
    position_count = ceil_div(window.size - first_position, position_stride);
    output_offset = (remainder - window.get_input_index(0, first_position)) / window.stride;
  }
};

}  // namespace

bool CudaConvProblem::supports_tensor_cores() const {
  // The kernels address 8-element vectors with int offsets, which must stay below 2^30.
  constexpr Index max_element_count = Index{1} << 33;
  const auto is_supported = [&](const Tensor& tensor) {
    return tensor.dtype == DataType::f16 && reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0 &&
           tensor.pixel_stride % channels_per_vector == 0 &&
           tensor.get_pixel_count() * tensor.pixel_stride < max_element_count &&
           (geometry.groups == 1 || tensor.c / geometry.groups % channels_per_vector == 0);
  };
  return (pass == ConvPass::dgrad || is_supported(input)) && (pass == ConvPass::forward || is_supported(output));
}

std::vector<ConvPhase> CudaConvProblem::get_phases() const {
  const Window& window = geometry.window;
  if (pass != ConvPass::dgrad)
    return {{.h = output.h,
             .w = output.w,
             .kernel_h = window.size,
             .kernel_w = window.size,
             .input_stride = window.stride,
             .input_offset_y = -window.pad_begin,
             .input_offset_x = -window.pad_begin,
             .dilation = window.dilation,
             .kernel_index_stride_y = window.size}};
  std::vector<ConvPhase> phases;
  for (int y = 0; y < std::min(window.stride, input.h); ++y)
    for (int x = 0; x < std::min(window.stride, input.w); ++x) {
      const DgradAxisPhase y_phase(window, y);
      const DgradAxisPhase x_phase(window, x);
      phases.push_back({.h = ceil_div(input.h - y, window.stride),
                        .w = ceil_div(input.w - x, window.stride),
                        .kernel_h = y_phase.position_count,
                        .kernel_w = x_phase.position_count,
                        .input_offset_y = y_phase.output_offset,
                        .input_offset_x = x_phase.output_offset,
                        .dilation = -window.dilation * y_phase.position_stride / window.stride,
                        .output_stride = window.stride,
                        .output_offset_y = y,
                        .output_offset_x = x,
                        .first_kernel_index = y_phase.first_position * window.size + x_phase.first_position,
                        .kernel_index_stride_y = y_phase.position_stride * window.size,
                        .kernel_index_stride_x = x_phase.position_stride});
    }
  return phases;
}

std::string CudaConvProblem::get_cache_key() const {
  const auto describe_tensor = [](const Tensor& tensor) {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0;
    return format_text("{}x{}x{}x{}/{} f{}{}", tensor.n, tensor.h, tensor.w, tensor.c, tensor.pixel_stride,
                       8 * get_dtype_size(tensor.dtype), is_aligned ? "" : " odd");
  };
  const Window& window = geometry.window;
  return format_text("pass {}, {} to {}, window {} {} {} {}, groups {}", std::to_underlying(pass),
                     describe_tensor(input), describe_tensor(output), window.size, window.stride, window.pad_begin,
                     window.dilation, geometry.groups);
}

WeightPackParams make_pack_params(const TrainableConv& conv, ConvPass pass, ConvAlgorithm algorithm, DataType dtype) {
  const int group_count = conv.geometry.groups;
  const int kernel_area = conv.geometry.window.get_kernel_area();
  const bool is_direct = algorithm == ConvAlgorithm::direct || algorithm == ConvAlgorithm::depthwise;
  const Index weights_per_filter = Index{conv.channel_count} / group_count * kernel_area;
  WeightPackParams pack_params{
      .source = conv.weights,
      .group_stride = weights_per_filter * conv.filter_count / group_count,
      .filter_stride = weights_per_filter,
      .channel_stride = kernel_area,
      .packed = {.dtype = is_direct || algorithm == ConvAlgorithm::fp32_gemm ? DataType::f32 : dtype,
                 .layout = is_direct ? PackedLayout::filters_last : PackedLayout::channels_last,
                 .group_count = group_count,
                 .filter_count = conv.filter_count / group_count,
                 .channel_count = conv.channel_count / group_count,
                 .kernel_area = kernel_area}};
  PackedWeights& packed = pack_params.packed;
  if (algorithm == ConvAlgorithm::depthwise) {
    packed.filter_count = std::exchange(packed.group_count, 1);
  } else if (pass == ConvPass::dgrad && algorithm != ConvAlgorithm::cudnn) {
    // dgrad runs as a forward convolution of grad_output, with filters and channels transposed.
    std::swap(packed.filter_count, packed.channel_count);
    std::swap(pack_params.filter_stride, pack_params.channel_stride);
  }
  return pack_params;
}

std::size_t get_packed_bytes(const PackedWeights& packed) {
  return round_up<std::size_t>(packed.get_element_count() * get_dtype_size(packed.dtype), 256);
}

}  // namespace nightjar::cuda
