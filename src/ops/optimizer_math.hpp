#pragma once

#include <cmath>

#include "base/portable.hpp"

namespace nightjar {

/// A contiguous range of trainable parameters, small enough for one CPU task or CUDA thread block.
struct ParameterSegment {
  Index offset = 0;
  int count = 0;
  float lr_scale = 1;
  float step_scale = 1;         // multiplies Adam's step, but not AdamW's weight decay
  bool is_weight = false;       // false for biases and batch-norm scales
  float clip_value = INFINITY;  // parameters are clamped to +-clip_value
  int first_iteration = 0;      // frozen before this iteration
};

/// Dynamic loss scaling for FP16 gradients. The loss multiplies its gradients by `scale` to prevent underflow, and the
/// optimizer divides by it. A step whose gradients overflow is skipped. The state is in device memory, so no step
/// synchronizes with the host for it.
struct LossScaler {
  /// Darknet's loss is a sum, with gradients near 1 at the heads, so the initial scale is far below the 65536 that is
  /// usual for a mean loss.
  float scale = 128;
  int growth_tracker = 0;  // consecutive steps without overflow, modulo growth_interval
  int overflow_count = 0;  // in the current step
  int consecutive_skip_count = 0;

  static constexpr int growth_interval = 500;

  NIGHTJAR_HOST_DEVICE void update_scale() {
    const bool is_skipped = overflow_count > 0;
    overflow_count = 0;
    consecutive_skip_count = is_skipped ? consecutive_skip_count + 1 : 0;
    growth_tracker = is_skipped ? 0 : (growth_tracker + 1) % growth_interval;
    if (growth_tracker == 0) scale = clamp(scale * (is_skipped ? .5F : 2.F), 0x1p-10F, 0x1p16F);
  }
};

/// Flat device buffers, all indexed by parameter offset.
struct OptimizerBuffers {
  float* parameters = nullptr;
  float* grads = nullptr;             // summed over the batch; zeroed by the update
  float* momentum = nullptr;          // SGD's velocity, or Adam's first moment
  float* second_moment = nullptr;     // null without Adam
  float* ema = nullptr;               // null without EMA
  LossScaler* loss_scaler = nullptr;  // null without loss scaling
};

struct OptimizerParams {
  float learning_rate = 0, weight_decay = 0, momentum = 0, batch_size = 1;
  float beta1 = 0, beta2 = 0, eps = 0;
  float inv_bias_correction1 = 1, inv_bias_correction2 = 1;  // Adam: 1 / (1 - beta^t)
  bool is_decay_decoupled = false;                           // AdamW
  float ema_alpha = 0;
  int iteration = 0;
  /// `batch_size` divided by the number of images summed in the gradients. It makes the scale of the momentum buffer
  /// independent of the rank's shard size.
  float gradient_scale = 1;
};

/// Adds `step` times segment.lr_scale to `parameter`, and clips the result.
NIGHTJAR_HOST_DEVICE void apply_step(const OptimizerParams& params, const ParameterSegment& segment, float& parameter,
                                     float step) {
  const float lr_scale = params.iteration < segment.first_iteration ? 0 : segment.lr_scale;
  parameter = clamp(parameter + lr_scale * step, -segment.clip_value, segment.clip_value);
}

/// The gradients are sums over the batch, so weight decay is multiplied by batch_size, and the learning rate is divided
/// by it. buffers.momentum stores the velocity already multiplied by params.momentum.
NIGHTJAR_HOST_DEVICE void apply_sgd_update(const OptimizerParams& params, const ParameterSegment& segment,
                                           const OptimizerBuffers& buffers, Index i) {
  const float weight_decay = segment.is_weight ? params.weight_decay * params.batch_size : 0;
  const float velocity =
      buffers.momentum[i] + params.gradient_scale * buffers.grads[i] - weight_decay * buffers.parameters[i];
  apply_step(params, segment, buffers.parameters[i], params.learning_rate / params.batch_size * velocity);
  buffers.momentum[i] = velocity * params.momentum;
  buffers.grads[i] = 0;
}

/// Darknet's Adam adds the weight decay to the gradient, also for biases and batch-norm scales. AdamW subtracts it from
/// the weights directly.
NIGHTJAR_HOST_DEVICE void apply_adam_update(const OptimizerParams& params, const ParameterSegment& segment,
                                            const OptimizerBuffers& buffers, Index i) {
  const float coupled_decay = params.is_decay_decoupled ? 0 : params.weight_decay * params.batch_size;
  const float decoupled_decay = params.is_decay_decoupled && segment.is_weight ? params.weight_decay : 0;
  const float grad = params.gradient_scale * buffers.grads[i] - coupled_decay * buffers.parameters[i];
  const float first_moment = buffers.momentum[i] = params.beta1 * buffers.momentum[i] + (1 - params.beta1) * grad;
  const float second_moment = buffers.second_moment[i] =
      params.beta2 * buffers.second_moment[i] + (1 - params.beta2) * grad * grad;
  apply_step(params, segment, buffers.parameters[i],
             params.learning_rate * segment.step_scale * first_moment * params.inv_bias_correction1 /
                     (sqrtf(second_moment * params.inv_bias_correction2) + params.eps) -
                 params.learning_rate * decoupled_decay * buffers.parameters[i]);
  buffers.grads[i] = 0;
}

NIGHTJAR_HOST_DEVICE void apply_ema_update(const OptimizerParams& params, const OptimizerBuffers& buffers, Index i) {
  buffers.ema[i] = params.ema_alpha * buffers.ema[i] + (1 - params.ema_alpha) * buffers.parameters[i];
}

}  // namespace nightjar
