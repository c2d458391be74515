#pragma once

#include <cmath>

#include "ops/tensor.hpp"

namespace nightjar {

NIGHTJAR_HOST_DEVICE float compute_inv_std(float variance) { return 1 / sqrtf(variance + batch_norm_epsilon); }

/// The per-channel reductions of the batch-norm backward pass. With x_hat = (x - mean) * inv_std, and dy the gradient
/// at the activation's input, dx = inv_std * scale * (dy - mean_dy - x_hat * mean_dy_x_hat).
struct BatchNormGradMeans {
  float mean_dy = 0, mean_dy_x_hat = 0;
};

/// Mean and variance, from the means of (x - shift) and (x - shift)^2. A `shift` near the mean avoids catastrophic
/// cancellation in the variance.
struct Moments {
  float mean, variance;

  NIGHTJAR_HOST_DEVICE Moments(double shift, double shifted_mean, double shifted_mean_square)
      : mean(static_cast<float>(shift + shifted_mean)),
        variance(max(static_cast<float>(shifted_mean_square - shifted_mean * shifted_mean), 0.F)) {}
};

/// One channel of a BatchNormParams. The activation's input is (x - mean) * inv_std * scale + bias.
struct ChannelBatchNorm {
  float mean = 0, inv_std = 1, scale = 1, bias = 0;

  ChannelBatchNorm() = default;
  /// Uses `moments` directly, so it does not depend on update_statistics() having run.
  NIGHTJAR_HOST_DEVICE ChannelBatchNorm(const BatchNormParams& norm, int channel, const Moments& moments)
      : mean(moments.mean),
        inv_std(compute_inv_std(moments.variance)),
        scale(norm.scales[channel]),
        bias(norm.biases[channel]) {}

  /// Uses norm.batch_statistics if it is set, otherwise the running statistics.
  NIGHTJAR_HOST_DEVICE ChannelBatchNorm(const BatchNormParams& norm, int channel, int channel_count) {
    if (norm.biases) bias = norm.biases[channel];
    if (!norm.scales) return;
    scale = norm.scales[channel];
    const float* statistics = norm.batch_statistics;
    mean = statistics ? statistics[channel] : norm.running_mean[channel];
    inv_std = statistics ? statistics[channel_count + channel] : compute_inv_std(norm.running_var[channel]);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float normalize(float x) const { return (x - mean) * inv_std; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float apply(float x) const { return normalize(x) * scale + bias; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float compute_grad_input(float x, float dy, BatchNormGradMeans grad_means) const {
    return inv_std * scale * (dy - grad_means.mean_dy - normalize(x) * grad_means.mean_dy_x_hat);
  }
};

/// Saves a channel's batch statistics, computed over `value_count` values, and updates its running statistics.
NIGHTJAR_HOST_DEVICE void update_statistics(const BatchNormParams& norm, int channel, int channel_count,
                                            const Moments& moments, float value_count) {
  const float mean = moments.mean;
  const float unbiased_variance = moments.variance * (value_count / max(value_count - 1, 1.F));
  norm.batch_statistics[channel] = mean;
  norm.batch_statistics[channel_count + channel] = compute_inv_std(moments.variance);
  norm.running_mean[channel] += norm.momentum * (mean - norm.running_mean[channel]);
  norm.running_var[channel] += norm.momentum * (unbiased_variance - norm.running_var[channel]);
}

/// Returns zeros if the layer has no batch norm.
NIGHTJAR_HOST_DEVICE BatchNormGradMeans make_grad_means(const BatchNormParams& norm, double mean_dy,
                                                        double mean_dy_x_hat) {
  return norm.scales ? BatchNormGradMeans{.mean_dy = static_cast<float>(mean_dy),
                                          .mean_dy_x_hat = static_cast<float>(mean_dy_x_hat)}
                     : BatchNormGradMeans{};
}

/// Accumulates a channel's sums of dy and dy * x_hat into grad_bias and grad_scale, and returns their means.
NIGHTJAR_HOST_DEVICE BatchNormGradMeans accumulate_parameter_grads(const BatchNormParams& norm, int channel,
                                                                   double sum_dy, double sum_dy_x_hat,
                                                                   double value_count) {
  if (norm.biases) norm.grad_bias[channel] += static_cast<float>(sum_dy);
  if (norm.scales) norm.grad_scale[channel] += static_cast<float>(sum_dy_x_hat);
  return make_grad_means(norm, sum_dy / value_count, sum_dy_x_hat / value_count);
}

}  // namespace nightjar
