#include "ops/quantization.hpp"

namespace nightjar {

Quantization Quantization::from_range(ValueRange range) {
  constexpr float min_scale = 1e-12F;  // for a tensor of zeros
  const float scale = std::max((range.max - range.min) / max_quantized_value, min_scale);
  return {.scale = scale, .zero_point = static_cast<int>(std::lrint(-range.min / scale))};
}

bool supports_int8_conv(const ConvGeometry& geometry, int channel_count) {
  return geometry.groups == 1 && Index{channel_count} * geometry.window.get_kernel_area() <= max_int8_gemm_k;
}

float quantize_filter(std::span<const float> weights, float factor, int kernel_area, std::span<std::int8_t> output) {
  constexpr Index run_length = 8;
  constexpr float max_group_sum = 126;  // rounding four weights adds at most 2
  const Index channel_count = std::ssize(weights) / kernel_area;
  std::vector<float> values(round_up(std::ssize(weights), run_length));
  for (Index kernel_index = 0; kernel_index < kernel_area; ++kernel_index)
    for (Index c = 0; c < channel_count; ++c)
      values[kernel_index * channel_count + c] = factor * weights[c * kernel_area + kernel_index];

  // The larger of a group's positive sum and its negative sum is (sum of magnitudes + |sum|) / 2.
  float largest_sum = 1e-30F;
  for (Index run = 0; run < std::ssize(values); run += run_length)
    for (const float* group : {&values[run], &values[run + 2]}) {
      const float magnitude_sum = std::abs(group[0]) + std::abs(group[1]) + std::abs(group[4]) + std::abs(group[5]);
      largest_sum = std::max(largest_sum, (magnitude_sum + std::abs(group[0] + group[1] + group[4] + group[5])) / 2);
    }

  constexpr float rounding_bias = 0x1.8p23F;  // adding it rounds to an integer, in a loop that vectorizes
  const float inverse_scale = max_group_sum / largest_sum;
  std::ranges::transform(std::span(values).first(weights.size()), output.begin(), [=](float value) {
    return static_cast<std::int8_t>(value * inverse_scale + rounding_bias - rounding_bias);
  });
  return 1 / inverse_scale;
}

QuantizedWeights quantize_weights(std::span<const float> weights, std::span<const float> factors, int kernel_area) {
  const Index k = std::ssize(weights) / std::ssize(factors);
  QuantizedWeights result;
  std::vector<std::int8_t> filter(k);
  for (Index f = 0; f < std::ssize(factors); ++f) {
    result.scales.push_back(quantize_filter(weights.subspan(f * k, k), factors[f], kernel_area, filter));
    for (Index i = 0; i < k; ++i)
      result.values.push_back(filter[i % kernel_area * (k / kernel_area) + i / kernel_area]);
  }
  return result;
}

}  // namespace nightjar
