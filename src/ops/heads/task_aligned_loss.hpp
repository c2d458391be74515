#pragma once

// The loss of the nightjar recipe for a [yolo] head: CIoU for the box, and binary cross-entropy (BCE) for objectness
// and the classes. Unlike Darknet's, its gradients are those of the reported loss.

#include "ops/heads/ciou_loss.hpp"
#include "ops/heads/label_assignment.hpp"

namespace nightjar {

class TaskAlignedLoss {
 public:
  /// The gradients are multiplied by `loss_scale`.
  NIGHTJAR_HOST_DEVICE TaskAlignedLoss(const YoloLossParams& loss, const PredictionRef& prediction, float loss_scale)
      : loss_(loss), head_(loss.head), prediction_(prediction), loss_scale_(loss_scale) {}

  /// Writes the gradients of the prediction's loss.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE LossSums compute(const PredictionLabel& label) const {
    const YoloParams& params = head_.params;
    LossSums sums{.objectness_loss =
                      apply_cross_entropy(params.get_objectness_index(), label.is_positive, positives_per_target)};
    if (!label.target) return sums;
    sums.match_count = 1;
    sums.iou_sum = label.iou;
    sums.box_loss = apply_box_loss(label.target->box);
    for (int class_id = 0; class_id < params.classes; ++class_id)
      sums.class_loss += apply_cross_entropy(params.get_first_class_index() + class_id,
                                             class_id == label.target->class_id, /*odds_factor=*/1);
    return sums;
  }

 private:
  /// Relative to the objectness and class losses.
  static constexpr float box_loss_weight = 4;
  /// With new_coords, the head receives probabilities, which can round to 0 or 1.
  static constexpr float min_probability = 1e-6F;

  /// Writes the gradient of one attribute, and returns its loss. The loss multiplies the predicted odds by
  /// `odds_factor`, so the network learns odds that are this much lower. For the objectness, that compensates for
  /// having several positives per target, and keeps the usual threshold of 0.25 near the one with the best F1 score.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float apply_cross_entropy(int attribute_index, bool is_positive,
                                                               float odds_factor) const {
    const bool is_probability = head_.params.new_coords;
    const float raw = prediction_.raw[attribute_index];
    const float probability = clamp(raw, min_probability, 1 - min_probability);  // unused unless is_probability
    const float logit = (is_probability ? logf(probability / (1 - probability)) : raw) + logf(odds_factor);
    const float logit_derivative = is_probability ? 1 / (probability * (1 - probability)) : 1;
    const float target = is_positive ? 1 : 0;
    prediction_.grad[attribute_index] = loss_scale_ * (target - sigmoid(logit)) * logit_derivative;
    return max(logit, 0.F) - logit * target + log1pf(expf(-fabsf(logit)));
  }

  /// Writes the gradients of the four box attributes, and returns their weighted loss.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float apply_box_loss(const Box& target) const {
    const auto net_w = static_cast<float>(head_.net_w);
    const auto net_h = static_cast<float>(head_.net_h);
    const auto to_pixels = [&](const Box& box) {
      constexpr float min_size = 1e-3F;
      return Box{
          .x = box.x * net_w, .y = box.y * net_h, .w = max(box.w * net_w, min_size), .h = max(box.h * net_h, min_size)};
    };
    const float* raw = prediction_.raw;
    const Anchor anchor = loss_.anchors[loss_.mask[prediction_.anchor_index]];
    const BoxDual ciou_loss =
        compute_ciou_loss(to_pixels(head_.decode_box(raw, prediction_.x, prediction_.y, anchor)), to_pixels(target));
    const auto set_grad = [&](int attribute_index, float derivative) {
      // A box whose size logit has diverged has an infinite squared diagonal.
      prediction_.grad[attribute_index] =
          fabsf(derivative) < INFINITY ? -loss_scale_ * box_loss_weight * derivative : 0;
    };
    const float cell_w = net_w / static_cast<float>(head_.grid_w);
    const float cell_h = net_h / static_cast<float>(head_.grid_h);
    set_grad(0, ciou_loss.grad.x * cell_w * head_.differentiate_center_offset(raw[0]));
    set_grad(1, ciou_loss.grad.y * cell_h * head_.differentiate_center_offset(raw[1]));
    set_grad(2, ciou_loss.grad.w * anchor.w * head_.differentiate_size_ratio(raw[2]));
    set_grad(3, ciou_loss.grad.h * anchor.h * head_.differentiate_size_ratio(raw[3]));
    return box_loss_weight * ciou_loss.value;
  }

  const YoloLossParams& loss_;
  const HeadGeometry& head_;
  const PredictionRef& prediction_;
  float loss_scale_;
};

}  // namespace nightjar
