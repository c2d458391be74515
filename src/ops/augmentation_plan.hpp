#pragma once

// The random choices of one training sample, as plain data that any backend can render.

#include <cmath>
#include <cstdint>
#include <span>

#include "base/box.hpp"

namespace nightjar {

constexpr int max_image_channels = 4;

/// A non-owning view of a dense 8-bit HWC image, with as many channels as the tensor that it is rendered into.
struct SourceImage {
  /// The readable bytes that must follow the pixels, so that a pixel and its right neighbor load as one 64-bit word.
  static constexpr int tail_padding_bytes = 8;

  const std::uint8_t* pixels = nullptr;
  int w = 0, h = 0;
  std::uint32_t mean_color = 0;  // pads crops that extend outside the image; channel 0 is the low byte
};

/// One source coordinate as an affine function of the output pixel. It is in fixed point, so that every backend reads
/// the same pixels with the same weights: the hue jitter is discontinuous, and would amplify a rounding difference.
struct SourceCoordinate {
  static constexpr int fraction_bits = 14;

  std::uint32_t origin = 0, x_step = 0, y_step = 0;  // two's complement, so that overflow is defined

  /// The function `offset` + x * `x_scale` + y * `y_scale` of continuous coordinates, where pixel 0 spans [0, 1].
  static SourceCoordinate from_affine(double offset, double x_scale, double y_scale) {
    const auto to_fixed_point = [](double value) {
      return static_cast<std::uint32_t>(std::llround(value * (1 << fraction_bits)));
    };
    return {.origin = to_fixed_point(offset + (x_scale + y_scale) / 2),
            .x_step = to_fixed_point(x_scale),
            .y_step = to_fixed_point(y_scale)};
  }

  /// Returns the coordinate of the center of output pixel (x, y).
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int evaluate(int x, int y) const {
    return static_cast<int>(origin + static_cast<std::uint32_t>(x) * x_step + static_cast<std::uint32_t>(y) * y_step);
  }
};

struct ColorJitter {
  float hue = 0;  // offset, as a fraction of the hue circle
  float saturation = 1, exposure = 1;
};

/// Fills `region` of the output by bilinear sampling of `source`, and applies `color_jitter`.
struct ImageWarp {
  SourceImage source;
  SourceCoordinate source_x, source_y;
  ColorJitter color_jitter;
  Rect region;
};

/// A sample is rendered in three stages: the warps, the blur and the noise.
struct AugmentationPlan {
  static constexpr int max_warp_count = 4;

  /// The regions must cover the output. A later warp overwrites an earlier one, or is averaged with it if `is_mixup`.
  ImageWarp warps[max_warp_count];
  int warp_count = 0;
  bool is_mixup = false;
  int blur_radius = 0;  // of a Gaussian kernel; borders are replicated
  /// The range of AugmentationBatch::unblurred_rects that the blur leaves unchanged.
  int first_unblurred_rect = 0, unblurred_rect_count = 0;
  float noise_sigma = 0;  // in 8-bit pixel values
  std::uint32_t noise_key = 0;
};

struct AugmentationBatch {
  std::span<const AugmentationPlan> plans;
  std::span<const Rect> unblurred_rects;
};

}  // namespace nightjar
