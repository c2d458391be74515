#pragma once

#include <span>

#include "ops/heads/box_loss_math.hpp"
#include "ops/heads/task_aligned_loss.hpp"
#include "ops/heads/yolo_loss.hpp"

namespace nightjar {

/// [yolo], the head of YOLOv3 to YOLOv7. Its public members are those that every kind of head has.
struct YoloHead {
  static constexpr HeadTraits traits{.has_task_aligned_loss = true};

  /// Calls emit(class_id, score) for at least those classes of prediction `raw` whose score exceeds `threshold`.
  template <class Emit>
  static void decode_scores(const HeadGeometry& head, const float* raw, float objectness, float threshold,
                            const Emit& emit) {
    // The factor .9999 keeps rounding errors from omitting a class whose score is just above `threshold`.
    const float raw_threshold = head.to_raw_threshold(threshold / objectness * .9999F);
    const float* raw_scores = raw + head.params.get_first_class_index();
    for (int class_id = 0; class_id < head.params.classes; ++class_id)
      if (raw_scores[class_id] > raw_threshold) emit(class_id, objectness * head.to_probability(raw_scores[class_id]));
  }

  /// Writes the gradients of `prediction`, multiplied by `loss_scale`.
  static NIGHTJAR_HOST_DEVICE LossSums compute_loss(const YoloLossParams& loss, const PredictionRef& prediction,
                                                    float loss_scale) {
    if (loss.head.params.use_task_aligned_loss)
      return TaskAlignedLoss(loss, prediction, loss_scale).compute(assign_label(loss, prediction));
    return YoloPredictionLoss<YoloHead>(loss, prediction).run(loss_scale);
  }

  /// For Darknet's loss, this is the value that Darknet logs, which is not exactly the function that it minimizes.
  static float compute_reported_loss(const YoloParams& params, const LossSums& sums) {
    if (params.use_task_aligned_loss) return sums.box_loss + sums.objectness_loss + sums.class_loss;
    if (params.iou_loss == BoxMetric::mse || !params.show_details) return sums.get_grad_squares();
    return params.obj_normalizer * sums.score_grad_squares +
           params.iou_normalizer * sums.iou_loss_sum / max(sums.match_count, 1.F);
  }

  /// Whether Darknet's raw output has a sigmoid on every attribute except the box size. The device applies it.
  static bool has_sigmoid_output(const YoloParams& params) { return !params.new_coords; }

  /// Completes the conversion of one image's `values`, [anchor, attribute, cell], to Darknet's raw output.
  static void finish_darknet_output(const YoloParams& params, Index cell_count, std::span<float> values) {
    for (Index anchor_offset = 0; anchor_offset < std::ssize(values);
         anchor_offset += cell_count * params.get_attribute_count())
      for (const int attribute : {0, params.get_box_stride()})  // x and y
        for (float& offset : values.subspan(anchor_offset + attribute * cell_count, cell_count))
          offset = params.scale_x_y * offset - (params.scale_x_y - 1) / 2;
  }

 private:
  friend YoloPredictionLoss<YoloHead>;

  /// Whether the summed box gradients of a prediction are divided by its number of positive classes.
  static NIGHTJAR_HOST_DEVICE bool averages_box_grads(const YoloParams& params) { return params.iou_thresh < 1; }

  static NIGHTJAR_HOST_DEVICE void add_box_grads(const HeadGeometry& head, const BoxMatch& match, float* grad) {
    const YoloParams& params = head.params;
    const float box_weight = params.iou_normalizer * match.class_weight;
    if (params.iou_loss == BoxMetric::mse) {
      const auto encode_size_ratio = [&](float ratio) { return params.new_coords ? sqrtf(ratio / 4) : logf(ratio); };
      // The factor 2 - w * h gives small boxes more weight.
      const float scale = (2 - match.target.w * match.target.h) * box_weight;
      grad[0] += scale * (match.target.x - match.box.x) * static_cast<float>(head.grid_w);
      grad[1] += scale * (match.target.y - match.box.y) * static_cast<float>(head.grid_h);
      grad[2] += scale * (encode_size_ratio(match.target.w / match.anchor.w) - match.raw[2]);
      grad[3] += scale * (encode_size_ratio(match.target.h / match.anchor.h) - match.raw[3]);
      return;
    }
    const auto get_size_derivative = [&](float raw) { return params.new_coords ? 1 : head.decode_size_ratio(raw); };
    const Box box_grad = compute_box_loss_gradient(params.iou_loss, match.box, match.target);
    grad[0] += clip_box_grad(params, box_grad.x * box_weight);
    grad[1] += clip_box_grad(params, box_grad.y * box_weight);
    grad[2] += clip_box_grad(params, box_grad.w * get_size_derivative(match.raw[2]) * box_weight);
    grad[3] += clip_box_grad(params, box_grad.h * get_size_derivative(match.raw[3]) * box_weight);
  }
};

}  // namespace nightjar
