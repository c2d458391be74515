#pragma once

// Darknet's box gradients for the IoU, GIoU, DIoU and CIoU losses. They are not the analytic gradients (the size terms
// are doubled, chain-rule factors are missing, one sign is wrong), but every published cfg was tuned with them, so they
// are reproduced exactly.

#include <cmath>

#include "base/box.hpp"
#include "ops/ops.hpp"

namespace nightjar {

constexpr float four_over_pi_squared = .40528473F;

/// CIoU's aspect-ratio term is v = 4 / pi^2 * difference^2.
NIGHTJAR_HOST_DEVICE float compute_aspect_difference(const Box& predicted, const Box& target) {
  return atanf(target.w / target.h) - atanf(predicted.w / predicted.h);
}

/// CIoU's trade-off weight alpha for the aspect-ratio term `v`.
NIGHTJAR_HOST_DEVICE float compute_ciou_alpha(float iou, float v) { return v / (1 - iou + v + 1e-6F); }

NIGHTJAR_HOST_DEVICE float compute_box_similarity(BoxMetric metric, const Box& a, const Box& b) {
  const BoxOverlap overlap(a, b);
  if (metric == BoxMetric::giou) return overlap.compute_giou();
  if (metric == BoxMetric::diou) return overlap.compute_diou(/*exponent=*/.6F);
  if (metric != BoxMetric::ciou) return overlap.compute_iou();
  const float aspect_difference = compute_aspect_difference(a, b);
  const float v = four_over_pi_squared * aspect_difference * aspect_difference;
  return overlap.compute_diou(/*exponent=*/1) - compute_ciou_alpha(overlap.compute_iou(), v) * v;
}

/// The gradient with respect to a box's center and size along one axis.
struct AxisGradient {
  float center = 0, size = 0;
};

/// The edges of a predicted box (`low`, `high`) and its target along one axis. A `cross_size` is an extent along the
/// other axis, and `enclosing` refers to the smallest box that contains both.
struct AxisExtents {
  float low, high, target_low, target_high;
  float predicted_cross_size, intersection_cross_size, enclosing_cross_size, enclosing_size;
};

NIGHTJAR_HOST_DEVICE AxisGradient compute_axis_gradient(BoxMetric metric, const BoxOverlap& overlap,
                                                        const AxisExtents& axis) {
  const float intersection_area = overlap.intersection_w * overlap.intersection_h;  // not clamped at 0
  const float union_area = overlap.area_sum - intersection_area;
  const float enclosing_area = overlap.enclosing_w * overlap.enclosing_h;
  // The derivative of the metric with respect to moving one edge outward.
  const auto compute_edge_gradient = [&](bool is_inside_target, bool is_outside_target) {
    const float d_intersection = is_inside_target ? axis.intersection_cross_size : 0;
    const float d_union = axis.predicted_cross_size - d_intersection;
    const float d_iou =
        union_area > 0 ? (union_area * d_intersection - intersection_area * d_union) / (union_area * union_area) : 0;
    if (metric != BoxMetric::giou || enclosing_area <= 0) return d_iou;
    const float d_enclosing = is_outside_target ? axis.enclosing_cross_size : 0;
    return (overlap.is_disjoint() ? 0 : d_iou) +
           (enclosing_area * d_union - union_area * d_enclosing) / (enclosing_area * enclosing_area);
  };
  const bool is_low_outside = axis.low < axis.target_low;
  const bool is_high_outside = axis.high > axis.target_high;
  const float grad_low = compute_edge_gradient(axis.low > axis.target_low, is_low_outside);
  const float grad_high = compute_edge_gradient(axis.high < axis.target_high, is_high_outside);
  AxisGradient grad{.center = grad_high - grad_low, .size = grad_high + grad_low};
  if (metric != BoxMetric::diou && metric != BoxMetric::ciou) return grad;

  if (overlap.is_disjoint()) grad = {};
  if (const float diagonal_squared = overlap.get_diagonal_squared(); diagonal_squared > 0) {
    const float twice_center_offset = axis.target_low + axis.target_high - axis.low - axis.high;
    const float diagonal_term =
        axis.enclosing_size * overlap.center_distance_squared / (diagonal_squared * diagonal_squared);
    grad.center += twice_center_offset / diagonal_squared -
                   2 * diagonal_term * static_cast<float>(int{is_high_outside} - int{is_low_outside});
    grad.size += diagonal_term * static_cast<float>(int{is_high_outside} + int{is_low_outside});
  }
  return grad;
}

/// The gradient with respect to x, y, w and h, before iou_normalizer is applied.
NIGHTJAR_HOST_DEVICE Box compute_box_loss_gradient(BoxMetric metric, const Box& predicted, const Box& target) {
  const BoxOverlap overlap(predicted, target);
  AxisGradient grad_x = compute_axis_gradient(metric, overlap,
                                              {.low = predicted.get_left(),
                                               .high = predicted.get_right(),
                                               .target_low = target.get_left(),
                                               .target_high = target.get_right(),
                                               .predicted_cross_size = predicted.h,
                                               .intersection_cross_size = overlap.intersection_h,
                                               .enclosing_cross_size = overlap.enclosing_h,
                                               .enclosing_size = overlap.enclosing_w});
  AxisGradient grad_y = compute_axis_gradient(metric, overlap,
                                              {.low = predicted.get_top(),
                                               .high = predicted.get_bottom(),
                                               .target_low = target.get_top(),
                                               .target_high = target.get_bottom(),
                                               .predicted_cross_size = predicted.w,
                                               .intersection_cross_size = overlap.intersection_w,
                                               .enclosing_cross_size = overlap.enclosing_w,
                                               .enclosing_size = overlap.enclosing_h});
  if (metric == BoxMetric::ciou) {
    const float aspect_difference = compute_aspect_difference(predicted, target);
    const float iou = overlap.intersection_w * overlap.intersection_h /
                      (overlap.area_sum - overlap.intersection_w * overlap.intersection_h);
    const float aspect_term = compute_ciou_alpha(iou, four_over_pi_squared * aspect_difference * aspect_difference) *
                              2 * four_over_pi_squared * aspect_difference;
    grad_x.size += aspect_term * predicted.h;
    grad_y.size -= aspect_term * predicted.w;
  }
  return {.x = grad_x.center, .y = grad_y.center, .w = grad_x.size, .h = grad_y.size};
}

}  // namespace nightjar
