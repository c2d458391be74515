#pragma once

#include "base/box.hpp"
#include "ops/activation.hpp"
#include "ops/heads/head_params.hpp"
#include "ops/shape.hpp"

namespace nightjar {

/// Decodes the predictions of a detection head at one network input size. net_w and net_h are the input size in
/// the anchors' unit. A prediction is one anchor at one grid cell; a `raw` pointer addresses its undecoded attributes.
struct HeadGeometry {
  YoloParams params;
  int grid_w = 0, grid_h = 0, net_w = 0, net_h = 0;

  /// Clamping the size logits to this keeps box areas finite.
  static constexpr float max_size_logit = 30;

  /// With new_coords, the convolution before the head has already applied the sigmoid.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float to_probability(float raw) const {
    return params.new_coords ? raw : sigmoid(raw);
  }

  /// A lower bound on the raw values whose probability exceeds `threshold`, with a margin for rounding.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float to_raw_threshold(float threshold) const {
    if (params.new_coords) return threshold;
    return threshold > 0 ? logf(threshold / max(1 - threshold, 1e-4F)) - .01F : -INFINITY;
  }

  /// The offset of the box center from its cell's top-left corner, in cells.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float decode_center_offset(float raw) const {
    return params.scale_x_y * to_probability(raw) - (params.scale_x_y - 1) / 2;
  }

  /// The box's width or height divided by the anchor's.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float decode_size_ratio(float raw) const {
    return params.new_coords ? 4 * raw * raw : expf(clamp(raw, -max_size_logit, max_size_logit));
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float differentiate_center_offset(float raw) const {
    const float probability = to_probability(raw);
    return params.scale_x_y * (params.new_coords ? 1 : probability * (1 - probability));
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float differentiate_size_ratio(float raw) const {
    return params.new_coords ? 8 * raw : decode_size_ratio(raw);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE Box decode_box(const float* raw, int cell_x, int cell_y, Anchor anchor) const {
    const int stride = params.get_box_stride();
    const float w = decode_size_ratio(raw[2 * stride]) * anchor.w / static_cast<float>(net_w);
    const float h = decode_size_ratio(raw[3 * stride]) * anchor.h / static_cast<float>(net_h);
    return {.x = (static_cast<float>(cell_x) + decode_center_offset(raw[0])) / static_cast<float>(grid_w) +
                 params.point_to_center * w,
            .y = (static_cast<float>(cell_y) + decode_center_offset(raw[stride])) / static_cast<float>(grid_h) +
                 params.point_to_center * h,
            .w = w,
            .h = h};
  }
};

}  // namespace nightjar
