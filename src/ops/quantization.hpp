#pragma once

// The number formats of INT8 inference. Every kernel computes the same integer sums from them.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "ops/tensor.hpp"

namespace nightjar {

/// A closed interval of activation values. It always contains 0.
struct ValueRange {
  float min = 0, max = 0;

  [[nodiscard]] ValueRange unite_with(ValueRange other) const {
    return {.min = std::min(min, other.min), .max = std::max(max, other.max)};
  }
};

constexpr int max_quantized_value = 255;

/// The encoding of a u8 tensor: value = scale * (element - zero_point).
struct Quantization {
  float scale = 1;
  int zero_point = 0;

  static Quantization from_range(ValueRange range);

  [[nodiscard]] std::uint8_t quantize(float value) const {
    const float element = std::nearbyint(value / scale) + static_cast<float>(zero_point);
    return static_cast<std::uint8_t>(std::clamp<float>(element, 0, max_quantized_value));
  }
  [[nodiscard]] float dequantize(std::uint8_t element) const {
    return scale * static_cast<float>(element - zero_point);
  }
};

/// The encodings of a convolution's tensors. An encoding is ignored if its tensor is f32.
struct ConvQuantization {
  Quantization input, residual, output;
};

/// The largest K (kernel area x channels) for which the INT32 sums cannot overflow. See quantize_filter().
constexpr int max_int8_gemm_k = 1 << 18;

/// Whether the INT8 kernels implement this convolution. Its post-activation must also be piecewise linear.
bool supports_int8_conv(const ConvGeometry& geometry, int channel_count);

/// Quantizes one filter, factor * `weights` [channel, kernel_index], to `output` [kernel_index, channel], and returns
/// its scale. In each run of 8 outputs, those at {0, 1, 4, 5} form a group, and so do those at {2, 3, 6, 7}. The scale
/// keeps the sum of a group's positive weights, and that of its negative weights, within 128. The dot product of a
/// group with any u8 values therefore fits in INT16, which CPUs without a dot-product instruction accumulate in.
float quantize_filter(std::span<const float> weights, float factor, int kernel_area, std::span<std::int8_t> output);

struct QuantizedWeights {
  std::vector<std::int8_t> values;  // [filter, channel, kernel_index]
  std::vector<float> scales;        // one per filter
};

/// quantize_filter() for each filter, with the result in the layout of `weights`. `factors` has one value per filter.
QuantizedWeights quantize_weights(std::span<const float> weights, std::span<const float> factors, int kernel_area);

}  // namespace nightjar
