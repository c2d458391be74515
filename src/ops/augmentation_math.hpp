#pragma once

// The per-pixel math of an AugmentationPlan, which all backends share. It is branchless, so that loops over it
// auto-vectorize.

#include <cstring>

#include "ops/augmentation_plan.hpp"
#include "ops/dropout_math.hpp"

namespace nightjar {

/// Channel values in [0, 1]. Those beyond the image's channel count are unspecified.
struct FloatPixel {
  float values[max_image_channels];
};

/// The two source pixels along one axis that an output pixel interpolates.
struct AxisFootprint {
  int index, weight;  // of the first pixel, and of the second out of 256
  int is_inside;      // 0 if the output pixel is padding

  /// `coordinate` is from SourceCoordinate::evaluate(). It is clamped to the centers of the edge pixels, so that an
  /// uncropped border is not mixed with padding.
  NIGHTJAR_HOST_DEVICE static AxisFootprint locate(int coordinate, int source_size) {
    constexpr int half_pixel = 1 << (SourceCoordinate::fraction_bits - 1);
    constexpr int dropped_bits = SourceCoordinate::fraction_bits - 8;
    const int limit = min(source_size, INT32_MAX >> SourceCoordinate::fraction_bits) << SourceCoordinate::fraction_bits;
    const int position =
        (clamp(coordinate, half_pixel, limit - half_pixel) - half_pixel + (1 << (dropped_bits - 1))) >> dropped_bits;
    return {.index = position >> 8,
            .weight = position & 255,
            .is_inside = static_cast<int>(static_cast<unsigned>(coordinate) <= static_cast<unsigned>(limit))};
  }
};

/// The 2x2 source pixels that one output pixel interpolates.
struct BilinearFootprint {
  int top_offset, bottom_offset;    // byte offsets of the left pixels
  int right_weight, bottom_weight;  // out of 256
  int is_inside;                    // 0 if the output pixel is padding

  NIGHTJAR_HOST_DEVICE static BilinearFootprint locate(const ImageWarp& warp, int channel_count, int x, int y) {
    const AxisFootprint column = AxisFootprint::locate(warp.source_x.evaluate(x, y), warp.source.w);
    const AxisFootprint row = AxisFootprint::locate(warp.source_y.evaluate(x, y), warp.source.h);
    const int row_bytes = warp.source.w * channel_count;
    const int top_offset = row.index * row_bytes + column.index * channel_count;
    return {.top_offset = top_offset,
            .bottom_offset = top_offset + (row.weight != 0 ? row_bytes : 0),
            .right_weight = column.weight,
            .bottom_weight = row.weight,
            .is_inside = column.is_inside & row.is_inside};
  }
};

/// Two horizontally adjacent source pixels. Channel 0 is the low byte, and bytes beyond the channels are unspecified.
struct PixelPair {
  std::uint32_t left, right;

  NIGHTJAR_HOST_DEVICE static std::uint64_t load_word(const std::uint8_t* left_pixel) {
    std::uint64_t word = 0;
    std::memcpy(&word, left_pixel, sizeof word);
    return word;
  }

  NIGHTJAR_HOST_DEVICE static PixelPair from_word(std::uint64_t word, int channel_count) {
    return {.left = static_cast<std::uint32_t>(word), .right = static_cast<std::uint32_t>(word >> (8 * channel_count))};
  }

  /// Interpolates one channel, scaled by 256. Two channels share each multiplication.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float interpolate(int right_weight, int channel) const {
    constexpr std::uint32_t even_bytes = 0x00ff00ff;
    const std::uint32_t left_bytes = (left >> (8 * (channel % 2))) & even_bytes;
    const std::uint32_t right_bytes = (right >> (8 * (channel % 2))) & even_bytes;
    const std::uint32_t sums =
        (left_bytes << 8) + (right_bytes - left_bytes) * static_cast<std::uint32_t>(right_weight);
    return static_cast<float>(static_cast<int>(channel < 2 ? sums & 0xffff : sums >> 16));
  }
};

/// Returns one channel of the pixel that `footprint` describes, scaled by 2^16. That is an integer below 2^24, so it
/// is exact in FP32, with or without FMA.
NIGHTJAR_HOST_DEVICE float interpolate_channel(const SourceImage& source, const BilinearFootprint& footprint,
                                               PixelPair top_pair, PixelPair bottom_pair, int channel) {
  const float top = top_pair.interpolate(footprint.right_weight, channel);
  const float bottom = bottom_pair.interpolate(footprint.right_weight, channel);
  const float sum = 256 * top + (bottom - top) * static_cast<float>(footprint.bottom_weight);
  const auto padding = static_cast<float>(static_cast<int>((source.mean_color >> (8 * channel)) & 255) << 16);
  return footprint.is_inside != 0 ? sum : padding;
}

/// The value of interpolate_channel() for 255.
constexpr float interpolated_white = 255 << 16;

struct HsvColor {
  float hue;            // in units of 60 degrees, from 0 to 6
  float chroma, value;  // in [0, 1]

  /// Converts results of interpolate_channel(), and applies Darknet's HSV jitter.
  NIGHTJAR_HOST_DEVICE static HsvColor from_rgb(float r, float g, float b, const ColorJitter& jitter) {
    const float max_channel = max(max(r, g), b);
    const float range = max_channel - min(min(r, g), b);
    const float hue_numerator = max_channel == r ? g - b : max_channel == g ? b - r + 2 * range : r - g + 4 * range;
    const float hue_shift = jitter.hue * (179.F / 30);
    // Darknet adds 179 * jitter.hue to OpenCV's 8-bit hue (30 per 60 degrees), which saturates at 0 and at 255 / 30 =
    // 8.5 instead of wrapping.
    const float hue =
        clamp(hue_numerator / max(range, 1.F) + (hue_numerator < 0 ? hue_shift + 6 : hue_shift), 0.F, 8.5F);
    const float value = min(max_channel * (jitter.exposure / interpolated_white), 1.F);
    return {.hue = hue >= 6 ? hue - 6 : hue,
            .chroma = value * min(range * jitter.saturation / max(max_channel, 1.F), 1.F),
            .value = value};
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_rgb_channel(int channel) const {
    const float ramp = channel == 0 ? 2 - fabsf(hue - 3) : fabsf(hue - static_cast<float>(2 * channel)) - 1;
    return value - chroma * clamp(ramp, 0.F, 1.F);
  }
};

NIGHTJAR_HOST_DEVICE bool is_rgb_channel(int channel, int channel_count) { return channel_count >= 3 && channel < 3; }

/// Normalizes a result of interpolate_channel() that is not RGB: gray, which has only an exposure, or alpha.
NIGHTJAR_HOST_DEVICE float normalize_gray_or_alpha(float value, int channel_count, const ColorJitter& jitter) {
  return min(value * ((channel_count == 1 ? jitter.exposure : 1) / interpolated_white), 1.F);
}

/// The unnormalized weight of the Gaussian kernel at `offset` from its center, with OpenCV's default sigma.
NIGHTJAR_HOST_DEVICE float compute_blur_weight(int radius, int offset) {
  const float sigma = .3F * static_cast<float>(radius - 1) + .8F;
  return expf(static_cast<float>(-offset * offset) / (2 * sigma * sigma));
}

/// Adds max(0, noise) to the value at `element_index` of an HWC sample, and saturates at 1. The noise is the sum of
/// four uniform values, which approximates a normal distribution with no logarithm.
NIGHTJAR_HOST_DEVICE float add_noise(const AugmentationPlan& plan, int element_index, float value) {
  constexpr std::uint32_t term_count = 4;
  const float inverse_sum_sigma = sqrtf(12.F / term_count);
  float sum = -.5F * term_count;
  for (std::uint32_t i = 0; i < term_count; ++i)
    sum += DropoutMask::sample_uniform(plan.noise_key, term_count * static_cast<std::uint32_t>(element_index) + i);
  return min(value + max(sum, 0.F) * (plan.noise_sigma * (inverse_sum_sigma / 255)), 1.F);
}

NIGHTJAR_HOST_DEVICE bool contains_pixel(const Rect& rect, int x, int y) {
  return x >= rect.x && x < rect.x + rect.w && y >= rect.y && y < rect.y + rect.h;
}

// The stages of a plan for one pixel. ops/augmentation_rows.hpp has the same stages for whole rows.

NIGHTJAR_HOST_DEVICE FloatPixel warp_pixel(const AugmentationPlan& plan, int channel_count, int x, int y) {
  FloatPixel pixel{};
  for (int i = 0; i < plan.warp_count; ++i) {
    const ImageWarp& warp = plan.warps[i];
    if (!contains_pixel(warp.region, x, y)) continue;
    const BilinearFootprint footprint = BilinearFootprint::locate(warp, channel_count, x, y);
    const PixelPair top =
        PixelPair::from_word(PixelPair::load_word(warp.source.pixels + footprint.top_offset), channel_count);
    const PixelPair bottom =
        PixelPair::from_word(PixelPair::load_word(warp.source.pixels + footprint.bottom_offset), channel_count);
    FloatPixel sums{};
    for (int c = 0; c < max_image_channels; ++c)
      sums.values[c] = interpolate_channel(warp.source, footprint, top, bottom, c);
    const HsvColor color = HsvColor::from_rgb(sums.values[0], sums.values[1], sums.values[2], warp.color_jitter);
    for (int c = 0; c < max_image_channels; ++c) {
      const float value = is_rgb_channel(c, channel_count)
                              ? color.get_rgb_channel(c)
                              : normalize_gray_or_alpha(sums.values[c], channel_count, warp.color_jitter);
      pixel.values[c] = plan.is_mixup && i > 0 ? (pixel.values[c] + value) / 2 : value;
    }
  }
  return pixel;
}

/// Blurs along a row or column of `length` pixels that are `stride` apart, in which `center` has index `position`.
NIGHTJAR_HOST_DEVICE FloatPixel blur_pixel(int radius, const FloatPixel* center, Index stride, int position,
                                           int length) {
  FloatPixel sums{};
  float weight_sum = 0;
  for (int offset = -radius; offset <= radius; ++offset) {
    const float weight = compute_blur_weight(radius, offset);
    const FloatPixel& neighbor = center[(clamp(position + offset, 0, length - 1) - position) * stride];
    for (int c = 0; c < max_image_channels; ++c) sums.values[c] += weight * neighbor.values[c];
    weight_sum += weight;
  }
  for (float& sum : sums.values) sum /= weight_sum;
  return sums;
}

NIGHTJAR_HOST_DEVICE bool is_pixel_blurred(const AugmentationPlan& plan, const Rect* unblurred_rects, int x, int y) {
  for (int i = 0; i < plan.unblurred_rect_count; ++i)
    if (contains_pixel(unblurred_rects[plan.first_unblurred_rect + i], x, y)) return false;
  return plan.blur_radius > 0;
}

}  // namespace nightjar
