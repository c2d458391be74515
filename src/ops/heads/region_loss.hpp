#pragma once

#include "ops/heads/loss_params.hpp"

namespace nightjar {

/// The class probabilities of one [region] prediction.
class RegionClassProbabilities {
 public:
  NIGHTJAR_HOST_DEVICE RegionClassProbabilities(const YoloParams& params, const float* raw)
      : logits_(raw + params.get_first_class_index()), use_softmax_(params.softmax) {
    float max_logit = logits_[0];
    for (int i = 1; i < params.classes; ++i) max_logit = max(max_logit, logits_[i]);
    float exp_sum = 0;
    for (int i = 0; i < params.classes; ++i) exp_sum += expf(logits_[i] - max_logit);
    log_sum_exp_ = max_logit + logf(exp_sum);
  }

  NIGHTJAR_HOST_DEVICE float operator[](int i) const {
    return use_softmax_ ? expf(logits_[i] - log_sum_exp_) : logits_[i];
  }

 private:
  const float* logits_;
  bool use_softmax_;
  float log_sum_exp_;
};

/// The loss gradient of one [region] (YOLOv2) prediction. See YoloPredictionLoss.
class RegionPredictionLoss {
 public:
  NIGHTJAR_HOST_DEVICE RegionPredictionLoss(const YoloLossParams& loss, const PredictionRef& prediction)
      : loss_(loss),
        params_(loss.head.params),
        raw_(prediction.raw),
        grad_(prediction.grad),
        targets_begin_(prediction.targets_begin),
        targets_end_(prediction.targets_end),
        x_(prediction.x),
        y_(prediction.y),
        anchor_index_(prediction.anchor_index) {}

  NIGHTJAR_HOST_DEVICE LossSums run(float loss_scale) {
    const Box box = decode_prediction(anchor_index_);
    set_objectness_grad(0, params_.noobject_scale);
    for (const GroundTruth* target = targets_begin_; target != targets_end_; ++target)
      if (compute_iou(box, target->box) > params_.ignore_thresh) grad_[objectness_index] = 0;
    // Warm-up regresses the box toward its anchor, centered in the cell.
    if (loss_.iteration && *loss_.iteration < loss_.warmup_iterations)
      set_box_grads(/*x=*/.5F, /*y=*/.5F, /*w=*/1, /*h=*/1, /*weight=*/.01F);

    LossSums sums;
    for (const GroundTruth* target = targets_begin_; target != targets_end_; ++target) {
      if (!loss_.is_in_cell(target->box, x_, y_) || find_best_anchor(target->box) != anchor_index_) continue;
      assign_target(*target, compute_iou(box, target->box));
      sums.match_count += 1;
      sums.iou_sum += compute_iou(box, target->box);
    }
    for (int attribute_index = 0;
         attribute_index < (sums.match_count > 0 ? params_.get_attribute_count() : first_class_index);
         ++attribute_index) {
      (attribute_index < objectness_index ? sums.box_grad_squares : sums.score_grad_squares) +=
          grad_[attribute_index] * grad_[attribute_index];
      grad_[attribute_index] *= loss_scale;
    }
    return sums;
  }

 private:
  static constexpr int objectness_index = 4, first_class_index = 5;  // after x, y, w and h

  /// The box that anchor `anchor_index` predicts in the same grid cell.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Box decode_prediction(int anchor_index) const {
    return loss_.head.decode_box(raw_ + Index{anchor_index - anchor_index_} * params_.get_attribute_count(), x_, y_,
                                 loss_.anchors[loss_.mask[anchor_index]]);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int find_best_anchor(const Box& target) const {
    const auto compute_shape_iou = [&](int anchor_index) {
      const Box anchor_box =
          params_.bias_match ? loss_.get_anchor_box(loss_.mask[anchor_index]) : decode_prediction(anchor_index);
      return compute_iou({.w = anchor_box.w, .h = anchor_box.h}, {.w = target.w, .h = target.h});
    };
    int best_anchor_index = 0;
    for (int anchor_index = 1; anchor_index < loss_.mask_size; ++anchor_index)
      if (compute_shape_iou(anchor_index) > compute_shape_iou(best_anchor_index)) best_anchor_index = anchor_index;
    return best_anchor_index;
  }

  NIGHTJAR_HOST_DEVICE void set_sigmoid_grad(int attribute_index, float target_value, float weight) {
    const float value = sigmoid(raw_[attribute_index]);
    grad_[attribute_index] = weight * (target_value - value) * value * (1 - value);
  }

  NIGHTJAR_HOST_DEVICE void set_objectness_grad(float target_value, float weight) {
    set_sigmoid_grad(objectness_index, target_value, weight);
  }

  /// The regression target: `x` and `y` are offsets within the cell, `w` and `h` are ratios to the anchor's size.
  NIGHTJAR_HOST_DEVICE void set_box_grads(float x, float y, float w, float h, float weight) {
    set_sigmoid_grad(0, x, weight);
    set_sigmoid_grad(1, y, weight);
    grad_[2] = weight * (logf(w) - raw_[2]);
    grad_[3] = weight * (logf(h) - raw_[3]);
  }

  NIGHTJAR_HOST_DEVICE void assign_target(const GroundTruth& target, float target_iou) {
    const Box& target_box = target.box;
    const Box anchor = loss_.get_anchor_box(loss_.mask[anchor_index_]);
    set_box_grads(target_box.x * static_cast<float>(loss_.head.grid_w) - static_cast<float>(x_),
                  target_box.y * static_cast<float>(loss_.head.grid_h) - static_cast<float>(y_),
                  target_box.w / anchor.w, target_box.h / anchor.h, params_.coord_scale);
    set_objectness_grad(params_.rescore ? target_iou : 1, params_.object_scale);
    const RegionClassProbabilities probabilities(params_, raw_);
    for (int i = 0; i < params_.classes; ++i)
      grad_[first_class_index + i] =
          params_.class_scale * (static_cast<float>(i == target.class_id) - probabilities[i]);
  }

  const YoloLossParams& loss_;
  const YoloParams& params_;
  const float* raw_;
  float* grad_;
  const GroundTruth *targets_begin_, *targets_end_;
  int x_, y_, anchor_index_;
};

}  // namespace nightjar
