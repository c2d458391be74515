#pragma once

#include "ops/heads/yolo_head.hpp"

namespace nightjar {

/// [Gaussian_yolo]: a YoloHead that also predicts the uncertainty of each box coordinate.
struct GaussianHead : YoloHead {
  static constexpr HeadTraits traits{.kind = HeadKind::gaussian, .has_box_uncertainty = true};

  /// Scores are multiplied by 1 - mean sigma. `raw` starts with x, sigma x, y, sigma y, w, sigma w, h, sigma h.
  template <class Emit>
  static void decode_scores(const HeadGeometry& head, const float* raw, float objectness, float threshold,
                            const Emit& emit) {
    const float certainty = 1 - (sigmoid(raw[1]) + sigmoid(raw[3]) + sigmoid(raw[5]) + sigmoid(raw[7])) / 4;
    YoloHead::decode_scores(head, raw, objectness * certainty, threshold, emit);
  }

  static NIGHTJAR_HOST_DEVICE LossSums compute_loss(const YoloLossParams& loss, const PredictionRef& prediction,
                                                    float loss_scale) {
    return YoloPredictionLoss<GaussianHead>(loss, prediction).run(loss_scale);
  }

  static float compute_reported_loss(const YoloParams& /*params*/, const LossSums& sums) {
    return sums.get_grad_squares();
  }

 private:
  friend YoloPredictionLoss<GaussianHead>;

  static NIGHTJAR_HOST_DEVICE bool averages_box_grads(const YoloParams& /*params*/) { return true; }

  /// Each box coordinate is the mean of a Gaussian whose standard deviation is the predicted `sigma`, plus
  /// `sigma_offset` in the normalization term.
  static NIGHTJAR_HOST_DEVICE void add_box_grads(const HeadGeometry& head, const BoxMatch& match, float* grad) {
    constexpr float sigma_offset = .3F;
    constexpr float sqrt_two_pi = 2.5066283F;
    const YoloParams& params = head.params;
    const float point_to_center = params.point_to_center;
    const float errors[] = {(match.target.x - match.box.x - point_to_center * (match.target.w - match.box.w)) *
                                static_cast<float>(head.grid_w),
                            (match.target.y - match.box.y - point_to_center * (match.target.h - match.box.h)) *
                                static_cast<float>(head.grid_h),
                            logf(match.target.w / match.anchor.w) - match.raw[4],
                            logf(match.target.h / match.anchor.h) - match.raw[6]};
    const Box box_grad =
        params.iou_loss == BoxMetric::mse ? Box{} : compute_box_loss_gradient(params.iou_loss, match.box, match.target);
    const float iou_grads[] = {box_grad.x - point_to_center * box_grad.w, box_grad.y - point_to_center * box_grad.h,
                               box_grad.w * head.decode_size_ratio(match.raw[4]),
                               box_grad.h * head.decode_size_ratio(match.raw[6])};
    for (int i = 0; i < 4; ++i) {
      const float sigma = sigmoid(match.raw[2 * i + 1]);
      const float z = errors[i] / sigma;
      const float density = expf(-z * z / 2) / (sqrt_two_pi * (sigma + sigma_offset));
      // The loss is -log(density + 1e-9). The factor 2 - w * h gives small boxes more weight.
      const float likelihood_weight =
          density / (density + 1e-9F) * (2 - match.target.w * match.target.h) * match.class_weight / 2;
      grad[2 * i] +=
          clip_box_grad(params, params.iou_normalizer *
                                    (params.iou_loss == BoxMetric::mse ? likelihood_weight * z / sigma : iou_grads[i]));
      grad[2 * i + 1] += clip_box_grad(
          params, params.uc_normalizer * likelihood_weight * (z * z / sigma - 1 / (sigma + sigma_offset)));
    }
  }
};

}  // namespace nightjar
