#pragma once

// The CIoU loss (Zheng et al., 2020) with its analytic gradient. box_loss_math.hpp has Darknet's approximation.

#include "ops/heads/box_loss_math.hpp"

namespace nightjar {

/// A value and its partial derivatives with respect to a box's x, y, w and h: forward-mode automatic differentiation.
struct BoxDual {
  float value = 0;
  Box grad;

  /// Returns the function of `a` and `b` that has the given value and partial derivatives.
  NIGHTJAR_HOST_DEVICE static BoxDual apply_chain_rule(float value, const BoxDual& a, float d_a, const BoxDual& b,
                                                       float d_b) {
    return {.value = value,
            .grad = {.x = a.grad.x * d_a + b.grad.x * d_b,
                     .y = a.grad.y * d_a + b.grad.y * d_b,
                     .w = a.grad.w * d_a + b.grad.w * d_b,
                     .h = a.grad.h * d_a + b.grad.h * d_b}};
  }
};

NIGHTJAR_HOST_DEVICE BoxDual operator+(const BoxDual& a, const BoxDual& b) {
  return BoxDual::apply_chain_rule(a.value + b.value, a, 1, b, 1);
}
NIGHTJAR_HOST_DEVICE BoxDual operator-(const BoxDual& a, const BoxDual& b) {
  return BoxDual::apply_chain_rule(a.value - b.value, a, 1, b, -1);
}
NIGHTJAR_HOST_DEVICE BoxDual operator*(const BoxDual& a, const BoxDual& b) {
  return BoxDual::apply_chain_rule(a.value * b.value, a, b.value, b, a.value);
}
NIGHTJAR_HOST_DEVICE BoxDual operator/(const BoxDual& a, const BoxDual& b) {
  const float quotient = a.value / b.value;
  return BoxDual::apply_chain_rule(quotient, a, 1 / b.value, b, -quotient / b.value);
}
NIGHTJAR_HOST_DEVICE bool operator<(const BoxDual& a, const BoxDual& b) { return a.value < b.value; }

/// The lengths of the intersection and of the enclosing interval of a predicted box and its target, along one axis.
struct AxisOverlap {
  BoxDual intersection, enclosing;

  NIGHTJAR_HOST_DEVICE AxisOverlap(const BoxDual& center, const BoxDual& size, float target_low, float target_high) {
    const BoxDual low = center - size * BoxDual{.value = .5F};
    const BoxDual high = low + size;
    intersection = max(min(high, {.value = target_high}) - max(low, {.value = target_low}), {});
    enclosing = max(high, {.value = target_high}) - min(low, {.value = target_low});
  }
};

/// Returns 1 - CIoU, which is from 0 to 2.5. x and y must have the same unit, and `target` a positive size.
NIGHTJAR_HOST_DEVICE BoxDual compute_ciou_loss(const Box& predicted, const Box& target) {
  const BoxDual x{.value = predicted.x, .grad = {.x = 1}};
  const BoxDual y{.value = predicted.y, .grad = {.y = 1}};
  const BoxDual w{.value = predicted.w, .grad = {.w = 1}};
  const BoxDual h{.value = predicted.h, .grad = {.h = 1}};
  const AxisOverlap horizontal(x, w, target.get_left(), target.get_right());
  const AxisOverlap vertical(y, h, target.get_top(), target.get_bottom());
  const BoxDual intersection = horizontal.intersection * vertical.intersection;
  const BoxDual iou_loss =
      BoxDual{.value = 1} - intersection / (w * h + BoxDual{.value = target.w * target.h} - intersection);

  const BoxDual dx = x - BoxDual{.value = target.x};
  const BoxDual dy = y - BoxDual{.value = target.y};
  const BoxDual distance_loss =
      (dx * dx + dy * dy) / (horizontal.enclosing * horizontal.enclosing + vertical.enclosing * vertical.enclosing);

  const float diagonal_squared = predicted.w * predicted.w + predicted.h * predicted.h;
  const BoxDual aspect_difference{.value = compute_aspect_difference(predicted, target),
                                  .grad = {.w = -predicted.h / diagonal_squared, .h = predicted.w / diagonal_squared}};
  const BoxDual v = BoxDual{.value = four_over_pi_squared} * aspect_difference * aspect_difference;
  return iou_loss + distance_loss + v * v / (iou_loss + v + BoxDual{.value = 1e-6F});
}

}  // namespace nightjar
