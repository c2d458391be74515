#pragma once

#include <cmath>

#include "ops/class_target.hpp"
#include "ops/generic/fragment.hpp"
#include "ops/optimizer_math.hpp"

namespace nightjar::generic_ops {

/// A grouped softmax of `a` [N, 1, 1, C], in two passes. Without `b`, the output is the log-sum-exp of each channel
/// group, [N, 1, 1, groups]. With that result as `b`, the output is the softmax.
struct SoftmaxOp {
  float temperature = 1;

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const int group_size = operands.a.c / (operands.b ? operands.b : operands.output).c;
    const auto get_logit = [&](int c) { return Fragment::load_scalar(operands.a, coord.batch_index, c) / temperature; };
    return gather_fragment<Fragment>(operands, coord, [&](int output_channel) {
      if (operands.b)
        return expf(get_logit(output_channel) -
                    Fragment::load_scalar(operands.b, coord.batch_index, output_channel / group_size));
      float max_logit = get_logit(output_channel * group_size);
      for (int c = output_channel * group_size; c < (output_channel + 1) * group_size; ++c)
        max_logit = max(max_logit, get_logit(c));
      float exp_sum = 0;
      for (int c = output_channel * group_size; c < (output_channel + 1) * group_size; ++c)
        exp_sum += expf(get_logit(c) - max_logit);
      return max_logit + logf(exp_sum);
    });
  }
};

/// The loss of a classifier's scores `a` [N, 1, 1, C]. The output is the gradient, or with `outputs_loss` the loss,
/// [N, 1, 1, 1].
struct ClassificationLoss {
  enum class Loss : std::uint8_t { cross_entropy, squared_error, smooth_l1 };

  Loss loss = Loss::cross_entropy;
  float scale = 1, label_smoothing = 0;
  bool outputs_loss = false;
  const ClassTarget* targets = nullptr;
  const int* target_offsets = nullptr;
  const LossScaler* loss_scaler = nullptr;

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const float off_value = label_smoothing / static_cast<float>(max(operands.a.c - 1, 1));
    const auto get_target = [&](int c) {
      float class_weight = 0;
      for (int i = target_offsets[coord.batch_index]; i < target_offsets[coord.batch_index + 1]; ++i)
        if (targets[i].class_id == c) class_weight += targets[i].weight;
      return off_value + class_weight * (1 - label_smoothing - off_value);
    };
    return gather_fragment<Fragment>(operands, coord, [&](int output_channel) {
      const auto get_error = [&](int c) {
        return get_target(c) - Fragment::load_scalar(operands.a, coord.batch_index, c);
      };
      // For cross-entropy, target - score is the gradient with respect to the softmax's logits.
      if (!outputs_loss)
        return scale * (loss_scaler ? loss_scaler->scale : 1) *
               (loss == Loss::smooth_l1 ? clamp(get_error(output_channel), -1.F, 1.F) : get_error(output_channel));
      float loss_sum = 0;
      for (int c = 0; c < operands.a.c; ++c) {
        const float abs_error = fabsf(get_error(c));
        loss_sum += loss == Loss::cross_entropy
                        ? -get_target(c) * logf(max(Fragment::load_scalar(operands.a, coord.batch_index, c), 1e-30F))
                    : loss == Loss::smooth_l1 && abs_error > 1 ? 2 * abs_error - 1
                                                               : abs_error * abs_error;
      }
      return loss_sum;
    });
  }
};

}  // namespace nightjar::generic_ops
