#pragma once

#include <cmath>

#include "backend/checks/kernel_checks.hpp"

namespace nightjar {

enum class NormKind : std::uint8_t { batch, frozen, bias, none };

/// `values` is [8, channel_count]: biases, scales, running_mean, running_var, grad_bias, grad_scale, and the two rows
/// of batch_statistics.
struct BatchNormCase {
  Index channel_count;
  float* values;
  BatchNormParams params;

  BatchNormCase(KernelTestContext& context, int channels, Activation activation, NormKind kind)
      : channel_count(channels) {
    std::vector<float> host_values = context.make_random_values(8 * channel_count);
    // running_var must be positive.
    for (Index i = 3 * channel_count; i < 4 * channel_count; ++i) host_values[i] = std::abs(host_values[i]) + .25F;
    values = context.upload_array(host_values);
    const bool has_scales = kind == NormKind::batch || kind == NormKind::frozen;
    params = {.activation = activation,
              .biases = kind != NormKind::none ? values : nullptr,
              .scales = has_scales ? values + channel_count : nullptr,
              .running_mean = values + 2 * channel_count,
              .running_var = values + 3 * channel_count,
              .batch_statistics = kind == NormKind::batch ? values + 6 * channel_count : nullptr,
              .momentum = .25F,
              .grad_bias = values + 4 * channel_count,
              .grad_scale = values + 5 * channel_count};
  }

  void record_outputs(KernelTestContext& context) const {
    for (Index array_index = 0; array_index < 8; array_index += 2)
      context.record_output(values + array_index * channel_count, 2 * channel_count);
  }
};

}  // namespace nightjar
