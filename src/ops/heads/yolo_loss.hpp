#pragma once

#include "ops/heads/loss_params.hpp"

namespace nightjar {

/// A prediction and a target that is assigned to it. Boxes are in normalized coordinates.
struct BoxMatch {
  const float* raw = nullptr;
  Box box, anchor, target;
  float class_weight = 1;
};

/// Clamps `grad` to max_delta, and replaces a non-finite one by 0.
NIGHTJAR_HOST_DEVICE float clip_box_grad(const YoloParams& params, float grad) {
  return fabsf(grad) < INFINITY ? clamp(grad, -params.max_delta, params.max_delta) : 0;
}

/// The loss gradient of one [yolo] or [Gaussian_yolo] prediction. Darknet loops over predictions and then over targets.
/// A target affects only the predictions of its grid cell, so here each prediction iterates over the targets
/// independently, in the same order, and all predictions can run in parallel.
///
/// `Head` supplies the box loss. `global_anchor_index` indexes YoloLossParams::anchors.
template <class Head>
class YoloPredictionLoss {
 public:
  NIGHTJAR_HOST_DEVICE YoloPredictionLoss(const YoloLossParams& loss, const PredictionRef& prediction)
      : loss_(loss),
        head_(loss.head),
        params_(loss.head.params),
        raw_(prediction.raw),
        grad_(prediction.grad),
        targets_begin_(prediction.targets_begin),
        targets_end_(prediction.targets_end),
        x_(prediction.x),
        y_(prediction.y),
        global_anchor_index_(loss.mask[prediction.anchor_index]),
        box_(head_.decode_box(raw_, x_, y_, loss.anchors[global_anchor_index_])),
        objectness_(head_.to_probability(raw_[params_.get_objectness_index()])) {}

  /// Writes the gradients, multiplied by `loss_scale`.
  NIGHTJAR_HOST_DEVICE LossSums run(float loss_scale) {
    apply_iou_thresholds();
    for (const GroundTruth* target = targets_begin_; target != targets_end_; ++target)
      if (loss_.is_in_cell(target->box, x_, y_) && matches_anchor(target->box)) assign_target(*target);
    if (Head::averages_box_grads(params_) && is_positive_ && grad_[params_.get_objectness_index()] != 0)
      average_box_grads_over_classes();

    for (int attribute_index = 0;
         attribute_index < (is_positive_ ? params_.get_attribute_count() : params_.get_first_class_index());
         ++attribute_index) {
      (attribute_index < params_.get_objectness_index() ? sums_.box_grad_squares : sums_.score_grad_squares) +=
          grad_[attribute_index] * grad_[attribute_index];
      grad_[attribute_index] *= loss_scale * params_.delta_normalizer;
    }
    return sums_;
  }

 private:
  /// A prediction is a negative by default. Depending on its best IoU with a target, it is ignored (above
  /// ignore_thresh, if it has a confident class) or is a positive (above truth_thresh).
  NIGHTJAR_HOST_DEVICE void apply_iou_thresholds() {
    float best_iou = 0;
    const GroundTruth* best_target = nullptr;
    for (const GroundTruth* target = targets_begin_; target != targets_end_; ++target) {
      const float target_iou = compute_iou(box_, target->box);
      if (target_iou > best_iou) {
        best_iou = target_iou;
        best_target = target;
      }
    }
    grad_[params_.get_objectness_index()] = -params_.obj_normalizer * objectness_;
    if (best_iou > params_.ignore_thresh && has_confident_class())
      grad_[params_.get_objectness_index()] =
          params_.objectness_smooth ? params_.obj_normalizer * (best_iou - objectness_) : 0;
    if (!best_target || min(best_iou, 1.F) <= params_.truth_thresh) return;

    const float objectness_target = params_.objectness_smooth ? best_iou * best_iou : 1;
    const int attribute_index = params_.get_first_class_index() + best_target->class_id;
    grad_[params_.get_objectness_index()] = params_.obj_normalizer * (objectness_target - objectness_);
    set_class_grads(best_target->class_id);
    if (params_.objectness_smooth)
      grad_[attribute_index] =
          get_class_weight(best_target->class_id) * (objectness_target - head_.to_probability(raw_[attribute_index]));
    add_box_grads(*best_target);
  }

  /// Whether any class probability exceeds 0.25, a threshold that is fixed in Darknet.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool has_confident_class() const {
    for (int attribute_index = params_.get_first_class_index(); attribute_index < params_.get_attribute_count();
         ++attribute_index)
      if (head_.to_probability(raw_[attribute_index]) > .25F) return true;
    return false;
  }

  /// Whether this prediction's anchor has the highest IoU with `target`'s size, or a similarity above iou_thresh.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool matches_anchor(const Box& target) const {
    const Box centered_target{.w = target.w, .h = target.h};
    int best_anchor_index = 0;
    for (int global_anchor_index = 1; global_anchor_index < loss_.anchor_count; ++global_anchor_index)
      if (compute_iou(loss_.get_anchor_box(global_anchor_index), centered_target) >
          compute_iou(loss_.get_anchor_box(best_anchor_index), centered_target))
        best_anchor_index = global_anchor_index;
    return best_anchor_index == global_anchor_index_ ||
           (params_.iou_thresh < 1 &&
            compute_box_similarity(params_.iou_thresh_kind, loss_.get_anchor_box(global_anchor_index_),
                                   centered_target) > params_.iou_thresh);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_class_weight(int class_id) const {
    return loss_.class_weights ? loss_.class_weights[class_id] : 1;
  }

  NIGHTJAR_HOST_DEVICE void assign_target(const GroundTruth& target) {
    add_box_grads(target);
    set_class_grads(target.class_id);
    if (!params_.objectness_smooth || grad_[params_.get_objectness_index()] == 0)
      grad_[params_.get_objectness_index()] =
          get_class_weight(target.class_id) * params_.obj_normalizer * (1 - objectness_);
    const BoxOverlap overlap(box_, target.box);
    sums_.match_count += 1;
    sums_.iou_sum += overlap.compute_iou();
    sums_.iou_loss_sum += 1 - (params_.iou_loss == BoxMetric::giou ? overlap.compute_giou() : overlap.compute_iou());
  }

  NIGHTJAR_HOST_DEVICE void set_class_grads(int class_id) {
    is_positive_ = true;
    float* class_grads = grad_ + params_.get_first_class_index();
    const float smoothing = params_.label_smooth_eps / 2;
    const float target_probability = head_.to_probability(raw_[params_.get_first_class_index() + class_id]);
    // If an earlier target has set the class gradients, only that of `class_id` changes.
    if (class_grads[class_id] != 0) {
      class_grads[class_id] = get_class_weight(class_id) * (1 - smoothing - target_probability);
    } else if (params_.focal_loss) {
      const float q = target_probability + 1e-15F;  // keeps logf(q) finite
      // The derivative of the focal loss with alpha = 0.5 and gamma = 2, relative to that of the cross-entropy.
      const float focal_weight = (1 - q) * (1 - q - 2 * q * logf(q)) / 2;
      for (int class_index = 0; class_index < params_.classes; ++class_index)
        class_grads[class_index] =
            focal_weight * (static_cast<float>(class_index == class_id) -
                            head_.to_probability(raw_[params_.get_first_class_index() + class_index]));
    } else {
      for (int class_index = 0; class_index < params_.classes; ++class_index)
        class_grads[class_index] =
            smoothing - head_.to_probability(raw_[params_.get_first_class_index() + class_index]);
      // cls_normalizer does nothing without counters_per_class, as in Darknet.
      class_grads[class_id] = (1 - smoothing - target_probability) *
                              (loss_.class_weights ? get_class_weight(class_id) * params_.cls_normalizer : 1);
    }
  }

  NIGHTJAR_HOST_DEVICE void add_box_grads(const GroundTruth& target) {
    Head::add_box_grads(head_,
                        {.raw = raw_,
                         .box = box_,
                         .anchor = loss_.get_anchor_box(global_anchor_index_),
                         .target = target.box,
                         .class_weight = get_class_weight(target.class_id)},
                        grad_);
  }

  NIGHTJAR_HOST_DEVICE void average_box_grads_over_classes() {
    int positive_class_count = 0;
    for (int attribute_index = params_.get_first_class_index(); attribute_index < params_.get_attribute_count();
         ++attribute_index)
      positive_class_count += grad_[attribute_index] > 0 ? 1 : 0;
    for (int attribute_index = 0; attribute_index < params_.get_objectness_index(); ++attribute_index)
      grad_[attribute_index] /= static_cast<float>(max(positive_class_count, 1));
  }

  const YoloLossParams& loss_;
  const HeadGeometry& head_;
  const YoloParams& params_;
  const float* raw_;
  float* grad_;
  const GroundTruth *targets_begin_, *targets_end_;
  int x_, y_, global_anchor_index_;
  Box box_;
  float objectness_;
  bool is_positive_ = false;  // whether class and box gradients have been written
  LossSums sums_;
};

}  // namespace nightjar
