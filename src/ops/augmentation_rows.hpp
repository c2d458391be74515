#pragma once

// Renders an AugmentationPlan on the host, in loops over rows that the compiler auto-vectorizes.

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "ops/augmentation_math.hpp"
#include "ops/shape.hpp"

namespace nightjar {

/// Renders rows of one sample into dense FP32 [rows, width, ChannelCount].
template <int ChannelCount>
class RowRenderer {
 public:
  RowRenderer(const AugmentationPlan& plan, std::span<const Rect> unblurred_rects, Shape shape)
      : plan_(plan),
        unblurred_rects_(unblurred_rects.subspan(plan.first_unblurred_rect, plan.unblurred_rect_count)),
        height_(shape.h),
        row_length_(Index{shape.w} * ChannelCount) {}

  void render_rows(int begin_y, int end_y, float* output) const {
    const int first_warped_y = std::max(begin_y - plan_.blur_radius, 0);
    const int warped_row_count = std::min(end_y + plan_.blur_radius, height_) - first_warped_y;
    std::vector<float> blur_input(plan_.blur_radius > 0 ? warped_row_count * row_length_ : 0);
    float* warped = blur_input.empty() ? output : blur_input.data();
    for (int i = 0; i < plan_.warp_count; ++i)
      warp_rows(plan_.warps[i], /*is_mixed=*/plan_.is_mixup && i > 0, first_warped_y, warped_row_count, warped);
    if (plan_.blur_radius > 0) blur_rows(warped + (begin_y - first_warped_y) * row_length_, begin_y, end_y, output);
    if (plan_.noise_sigma > 0) {
      const auto first_index = static_cast<int>(begin_y * row_length_);
      const auto element_count = static_cast<int>((end_y - begin_y) * row_length_);
      for (int i = 0; i < element_count; ++i) output[i] = add_noise(plan_, first_index + i, output[i]);
    }
  }

 private:
  static constexpr int max_segment_length = 512;
  template <class T>
  using SegmentArray = std::array<T, max_segment_length>;

  /// The source pixels of a segment of an output row. Its loops run to a multiple of the SIMD width, so they have no
  /// scalar remainder. Pixel loads are in a separate loop, so that the arithmetic vectorizes without gather
  /// instructions.
  struct SegmentFootprints {
    alignas(64) SegmentArray<int> column_offsets, is_column_inside, right_weights, bottom_weights, is_inside;
    alignas(64) SegmentArray<std::uint64_t> top_words, bottom_words;

    /// For a warp without rotation or shear, whose rows all read the same columns.
    void locate_columns(const ImageWarp& warp, int first_x, int padded_length) {
      for (int i = 0; i < padded_length; ++i) {
        const AxisFootprint column = AxisFootprint::locate(warp.source_x.evaluate(first_x + i, 0), warp.source.w);
        column_offsets[i] = column.index * ChannelCount;
        right_weights[i] = column.weight;
        is_column_inside[i] = column.is_inside;
      }
    }

    /// Requires locate_columns().
    void load_axis_aligned(const ImageWarp& warp, int y, int padded_length) {
      const Index row_bytes = Index{warp.source.w} * ChannelCount;
      const auto locate_row = [&](int output_y) {
        return AxisFootprint::locate(warp.source_y.evaluate(0, output_y), warp.source.h);
      };
      const AxisFootprint row = locate_row(y);
      const std::uint8_t* top = warp.source.pixels + row.index * row_bytes;
      const std::uint8_t* bottom = top + (row.weight != 0 ? row_bytes : 0);
      for (int i = 0; i < padded_length; ++i) {
        bottom_weights[i] = row.weight;
        is_inside[i] = is_column_inside[i] & row.is_inside;
      }
      for (int i = 0; i < padded_length; ++i) {
        top_words[i] = PixelPair::load_word(top + column_offsets[i]);
        bottom_words[i] = PixelPair::load_word(bottom + column_offsets[i]);
      }
      // A segment's rows are too short for the hardware prefetcher.
      const std::uint8_t* next_top = warp.source.pixels + locate_row(y + 2).index * row_bytes;
      for (int i = 0; i < padded_length; i += 8) {
        __builtin_prefetch(next_top + column_offsets[i]);
        __builtin_prefetch(next_top + row_bytes + column_offsets[i]);
      }
    }

    void load_rotated(const ImageWarp& warp, int first_x, int y, int padded_length) {
      alignas(64) SegmentArray<int> top_offsets, bottom_offsets;
      for (int i = 0; i < padded_length; ++i) {
        const BilinearFootprint footprint = BilinearFootprint::locate(warp, ChannelCount, first_x + i, y);
        top_offsets[i] = footprint.top_offset;
        bottom_offsets[i] = footprint.bottom_offset;
        right_weights[i] = footprint.right_weight;
        bottom_weights[i] = footprint.bottom_weight;
        is_inside[i] = footprint.is_inside;
      }
      for (int i = 0; i < padded_length; ++i) {
        top_words[i] = PixelPair::load_word(warp.source.pixels + top_offsets[i]);
        bottom_words[i] = PixelPair::load_word(warp.source.pixels + bottom_offsets[i]);
      }
    }
  };

  /// `output` starts at row `first_y`. If `is_mixed` (mixup), the warped pixels are averaged with its existing
  /// contents.
  void warp_rows(const ImageWarp warp, bool is_mixed, int first_y, int row_count, float* output) const {
    constexpr int max_lane_count = 16;
    const Rect& region = warp.region;
    const bool is_axis_aligned = warp.source_x.y_step == 0 && warp.source_y.x_step == 0;
    SegmentFootprints footprints;
    std::array<float, max_segment_length * ChannelCount> mixed_segment;
    for (int x = region.x; x < region.x + region.w; x += max_segment_length) {
      const int length = std::min(max_segment_length, region.x + region.w - x);
      const int padded_length = (length + max_lane_count - 1) & -max_lane_count;
      if (is_axis_aligned) footprints.locate_columns(warp, x, padded_length);
      for (int y = std::max(first_y, region.y); y < std::min(first_y + row_count, region.y + region.h); ++y) {
        if (is_axis_aligned) {
          footprints.load_axis_aligned(warp, y, padded_length);
        } else {
          footprints.load_rotated(warp, x, y, padded_length);
        }
        float* segment = output + (y - first_y) * row_length_ + Index{x} * ChannelCount;
        interpolate_segment(warp, footprints, length, padded_length, is_mixed ? mixed_segment.data() : segment);
        for (int k = 0; is_mixed && k < length * ChannelCount; ++k) segment[k] = (segment[k] + mixed_segment[k]) / 2;
      }
    }
  }

  /// Also applies the color jitter. Each loop is short, so that the CPU overlaps its iterations.
  static void interpolate_segment(const ImageWarp warp, const SegmentFootprints& footprints, int length,
                                  int padded_length, float* output) {
    alignas(64) std::array<SegmentArray<float>, ChannelCount> planes;
    for (int i = 0; i < padded_length; ++i)
      for (int c = 0; c < ChannelCount; ++c)
        planes[c][i] = interpolate_channel(warp.source,
                                           {.right_weight = footprints.right_weights[i],
                                            .bottom_weight = footprints.bottom_weights[i],
                                            .is_inside = footprints.is_inside[i]},
                                           PixelPair::from_word(footprints.top_words[i], ChannelCount),
                                           PixelPair::from_word(footprints.bottom_words[i], ChannelCount), c);
    alignas(64) SegmentArray<float> hues, chromas, values;
    if constexpr (ChannelCount >= 3)
      for (int i = 0; i < padded_length; ++i) {
        const HsvColor color = HsvColor::from_rgb(planes[0][i], planes[1][i], planes[2][i], warp.color_jitter);
        hues[i] = color.hue;
        chromas[i] = color.chroma;
        values[i] = color.value;
      }
    for (int i = 0; i < length; ++i)
      for (int c = 0; c < ChannelCount; ++c)
        output[i * ChannelCount + c] =
            is_rgb_channel(c, ChannelCount)
                ? HsvColor{.hue = hues[i], .chroma = chromas[i], .value = values[i]}.get_rgb_channel(c)
                : normalize_gray_or_alpha(planes[c][i], ChannelCount, warp.color_jitter);
  }

  /// `input` points to row `begin_y`, and must include blur_radius halo rows on both sides, clipped to the sample.
  void blur_rows(const float* input, int begin_y, int end_y, float* output) const {
    const int radius = plan_.blur_radius;
    std::vector<float> weights(2 * radius + 1);
    for (int k = 0; k <= 2 * radius; ++k) weights[k] = compute_blur_weight(radius, k - radius);
    const float weight_sum = std::reduce(weights.begin(), weights.end());
    const auto sum_weighted_rows = [&](float* sums, const auto& get_row) {
      std::fill_n(sums, row_length_, 0.F);
      for (int k = 0; k <= 2 * radius; ++k) {
        const float weight = weights[k] / weight_sum;
        const float* row = get_row(k - radius);
        for (Index i = 0; i < row_length_; ++i) sums[i] += weight * row[i];
      }
    };
    const Index padding = Index{radius} * ChannelCount;
    std::vector<float> padded_row(row_length_ + 2 * padding);
    float* vertical_pass = padded_row.data() + padding;
    for (int y = begin_y; y < end_y; ++y, input += row_length_, output += row_length_) {
      sum_weighted_rows(vertical_pass,
                        [&](int offset) { return input + (std::clamp(y + offset, 0, height_ - 1) - y) * row_length_; });
      for (Index i = 0; i < padding; ++i) {
        padded_row[i] = vertical_pass[i % ChannelCount];
        vertical_pass[row_length_ + i] = vertical_pass[row_length_ - ChannelCount + i % ChannelCount];
      }
      sum_weighted_rows(output, [&](Index offset) { return vertical_pass + offset * ChannelCount; });
      for (const Rect& rect : unblurred_rects_)
        if (const Index offset = Index{rect.x} * ChannelCount; contains_pixel(rect, rect.x, y))
          std::copy_n(input + offset, rect.w * ChannelCount, output + offset);
    }
  }

  AugmentationPlan plan_;
  std::span<const Rect> unblurred_rects_;
  int height_;
  Index row_length_;
};

/// Renders rows [begin_y, end_y) of a sample of `shape` into `output`, which is dense HWC and starts at row `begin_y`.
inline void render_sample_rows(const AugmentationPlan& plan, std::span<const Rect> unblurred_rects, Shape shape,
                               int begin_y, int end_y, float* output) {
  switch (shape.c) {
    case 1: RowRenderer<1>(plan, unblurred_rects, shape).render_rows(begin_y, end_y, output); break;
    case 3: RowRenderer<3>(plan, unblurred_rects, shape).render_rows(begin_y, end_y, output); break;
    default: RowRenderer<4>(plan, unblurred_rects, shape).render_rows(begin_y, end_y, output); break;
  }
}

}  // namespace nightjar
