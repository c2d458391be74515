#include "backend/cuda/runtime/tma_descriptors.hpp"

#include <algorithm>
#include <array>

#include "backend/cuda/runtime/cuda_context.hpp"

namespace nightjar::cuda {
namespace {

constexpr int half_bytes = 2;

template <class... Args>
CUtensorMap encode_descriptor(LaunchContext& context, CUresult (*encode)(CUtensorMap*, Args...),
                              std::type_identity_t<Args>... args) {
  CUtensorMap descriptor{};
  if (!encode || encode(&descriptor, args...) != CUDA_SUCCESS)
    context.check_launch("encoding a TMA descriptor", cudaErrorInvalidValue);
  return descriptor;
}

template <class T, std::size_t Size, class... Values>
std::array<T, Size> make_array(Values... values) {
  return {static_cast<T>(values)...};
}

/// TMA's im2col bounding box, as {x, y} offsets: from the input's first pixel to the top-left corner of the phase's
/// first window, and from the input's last pixel to that of the last window.
struct Im2colCorners {
  std::array<int, 2> lower_corner, upper_corner;

  Im2colCorners(const Tensor& input, const ConvPhase& phase)
      : lower_corner{phase.input_offset_x + get_min_kernel_offset(phase.kernel_w, phase.dilation),
                     phase.input_offset_y + get_min_kernel_offset(phase.kernel_h, phase.dilation)},
        upper_corner{lower_corner[0] + (phase.w - 1) * phase.input_stride - (input.w - 1),
                     lower_corner[1] + (phase.h - 1) * phase.input_stride - (input.h - 1)} {}
};

CUtensorMap make_tiled_descriptor(LaunchContext& context, void* data, const std::array<cuuint64_t, 5>& sizes,
                                  const std::array<cuuint64_t, 4>& strides,
                                  const std::array<cuuint32_t, 5>& box_sizes) {
  static auto* const encode = find_driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  constexpr std::array<cuuint32_t, 5> element_strides{1, 1, 1, 1, 1};
  return encode_descriptor(context, encode, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, sizes.size(), data, sizes.data(),
                           strides.data(), box_sizes.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                           CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

}  // namespace

bool supports_tma(const Tensor& input, const ConvPhase& phase) {
  const auto [lower_corner, upper_corner] = Im2colCorners(input, phase);
  // For a 4D tensor, TMA encodes each corner and im2col offset in 8 bits, and allows a traversal stride of at most 8.
  const auto is_in_range = [](int offset) { return offset > -128 && offset < 128; };
  return phase.get_kernel_area() > 0 && phase.input_stride <= 8 && std::ranges::all_of(lower_corner, is_in_range) &&
         std::ranges::all_of(upper_corner, is_in_range) &&
         is_in_range(std::max(phase.kernel_h, phase.kernel_w) * phase.dilation);
}

CUtensorMap make_im2col_descriptor(LaunchContext& context, const Tensor& input, const ConvPhase& phase,
                                   int pixel_count) {
  static auto* const encode = find_driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const Index pixel_bytes = Index{input.pixel_stride} * half_bytes;
  const auto [lower_corner, upper_corner] = Im2colCorners(input, phase);
  return encode_descriptor(
      context, encode, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, /*tensorRank=*/4, input.data,
      make_array<cuuint64_t, 4>(input.c, input.w, input.h, input.n).data(),
      make_array<cuuint64_t, 3>(pixel_bytes, pixel_bytes * input.w, pixel_bytes * input.w * input.h).data(),
      lower_corner.data(), upper_corner.data(), tile_k, pixel_count,
      make_array<cuuint32_t, 4>(1, phase.input_stride, phase.input_stride, 1).data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

CUtensorMap make_weight_descriptor(LaunchContext& context, const PackedWeights& weights, int tile_n) {
  const Index patch_size = Index{weights.kernel_area} * weights.get_padded_channel_count();
  // Dimensions 1 to 3 split every 32 filters, with strides that load them in the order of permute_column().
  const Index filter_bytes = patch_size * half_bytes;
  return make_tiled_descriptor(
      context, weights.data, make_array<cuuint64_t, 5>(patch_size, 2, 4, 4, weights.filter_count / 32),
      make_array<cuuint64_t, 4>(filter_bytes, 8 * filter_bytes, 2 * filter_bytes, 32 * filter_bytes),
      make_array<cuuint32_t, 5>(tile_k, 2, 4, 4, tile_n / 32));
}

CUtensorMap make_activation_descriptor(LaunchContext& context, const Tensor& tensor) {
  const Index pixel_bytes = Index{tensor.pixel_stride} * half_bytes;
  const Index tensor_bytes = pixel_bytes * tensor.get_pixel_count();
  return make_tiled_descriptor(
      context, tensor.data, make_array<cuuint64_t, 5>(tensor.c, tensor.get_pixel_count(), 1, 1, 1),
      make_array<cuuint64_t, 4>(pixel_bytes, tensor_bytes, tensor_bytes, tensor_bytes), {tile_k, tile_k, 1, 1, 1});
}

}  // namespace nightjar::cuda
