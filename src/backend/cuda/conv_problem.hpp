#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cuda/kernels/kernels.hpp"

namespace nightjar::cuda {

enum class ConvPass : std::uint8_t { forward, dgrad, wgrad };

/// In the order of their self-tests.
enum class ConvAlgorithm : std::uint8_t { fp32_gemm, direct, depthwise, tensor_cores, cudnn };
constexpr std::array<std::string_view, 5> algorithm_names{"FP32 GEMM", "direct", "depthwise", "tensor cores", "cuDNN"};

constexpr std::string_view get_algorithm_name(ConvAlgorithm algorithm) {
  return algorithm_names[static_cast<std::size_t>(algorithm)];
}

/// One pass of one convolution. `input` and `output` are named as in the forward pass: `output` holds grad_output in
/// dgrad and wgrad, and `input` holds grad_input in dgrad.
struct CudaConvProblem {
  ConvPass pass;
  ConvGeometry geometry;
  Tensor input, output;

  [[nodiscard]] int get_channels_per_group() const { return input.c / geometry.groups; }
  [[nodiscard]] int get_filters_per_group() const { return output.c / geometry.groups; }
  [[nodiscard]] bool is_depthwise() const { return geometry.is_depthwise(input.c, output.c); }
  [[nodiscard]] TrainableConv with_weights(const float* weights) const {
    return {.geometry = geometry, .channel_count = input.c, .filter_count = output.c, .weights = weights};
  }

  /// Whether the GEMM operands have the dtype, alignment and size that the tensor-core kernels require.
  [[nodiscard]] bool supports_tensor_cores() const;
  /// dgrad has one phase for each (y mod stride, x mod stride). Forward and wgrad have the same single phase.
  [[nodiscard]] std::vector<ConvPhase> get_phases() const;
  /// Equal for problems with the same pass, geometry, tensor shapes, strides, dtypes and alignment.
  [[nodiscard]] std::string get_cache_key() const;
};

/// The weight layout that `algorithm` needs for `pass`. `dtype` applies to tensor cores and cuDNN; the other algorithms
/// use FP32. `packed.data` is left null.
WeightPackParams make_pack_params(const TrainableConv& conv, ConvPass pass, ConvAlgorithm algorithm, DataType dtype);

/// Rounded up to a multiple of 256, so that consecutive buffers stay aligned.
std::size_t get_packed_bytes(const PackedWeights& packed);

}  // namespace nightjar::cuda
