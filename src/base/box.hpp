#pragma once

#include <cmath>

#include "base/portable.hpp"

namespace nightjar {

/// Center (x, y) and size (w, h), normalized to the image size unless the caller documents otherwise.
struct Box {
  float x = 0, y = 0, w = 0, h = 0;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_left() const { return x - w / 2; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_right() const { return x + w / 2; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_top() const { return y - h / 2; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_bottom() const { return y + h / 2; }

  NIGHTJAR_HOST_DEVICE static Box from_edges(float left, float top, float right, float bottom) {
    return {.x = (left + right) / 2, .y = (top + bottom) / 2, .w = right - left, .h = bottom - top};
  }
};

/// A labeled object.
struct GroundTruth {
  Box box;
  int class_id = 0;
};

/// Top-left corner and size, in pixels.
struct Rect {
  int x = 0, y = 0, w = 0, h = 0;
};

/// The geometry of a pair of boxes from which IoU and its variants are computed.
struct BoxOverlap {
  float intersection_w, intersection_h;  // negative along an axis on which the boxes are separated
  float enclosing_w, enclosing_h;        // of the smallest box that contains both
  float area_sum;
  float center_distance_squared;

  NIGHTJAR_HOST_DEVICE BoxOverlap(const Box& a, const Box& b)
      : intersection_w(min(a.get_right(), b.get_right()) - max(a.get_left(), b.get_left())),
        intersection_h(min(a.get_bottom(), b.get_bottom()) - max(a.get_top(), b.get_top())),
        enclosing_w(max(a.get_right(), b.get_right()) - min(a.get_left(), b.get_left())),
        enclosing_h(max(a.get_bottom(), b.get_bottom()) - min(a.get_top(), b.get_top())),
        area_sum(a.w * a.h + b.w * b.h),
        center_distance_squared((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)) {}

  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool is_disjoint() const { return intersection_w <= 0 || intersection_h <= 0; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_intersection_area() const {
    return is_disjoint() ? 0 : intersection_w * intersection_h;
  }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_diagonal_squared() const {
    return enclosing_w * enclosing_w + enclosing_h * enclosing_h;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float compute_iou() const {
    const float intersection_area = get_intersection_area();
    return intersection_area > 0 ? intersection_area / (area_sum - intersection_area) : 0;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float compute_giou() const {
    const float enclosing_area = enclosing_w * enclosing_h;
    return enclosing_area > 0 ? compute_iou() - (enclosing_area - area_sum + get_intersection_area()) / enclosing_area
                              : compute_iou();
  }

  /// Darknet raises the distance penalty to `exponent`; the DIoU paper uses 1.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float compute_diou(float exponent) const {
    return get_diagonal_squared() > 0 ? compute_iou() - powf(center_distance_squared / get_diagonal_squared(), exponent)
                                      : compute_iou();
  }
};

NIGHTJAR_HOST_DEVICE float compute_iou(const Box& a, const Box& b) { return BoxOverlap(a, b).compute_iou(); }

}  // namespace nightjar
