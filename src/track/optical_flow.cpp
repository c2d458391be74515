#include "track/optical_flow.hpp"

#include <algorithm>
#include <cmath>

#include "media/video.hpp"

namespace nightjar {
namespace {

constexpr int max_flow_side = 480;
/// Each box is sampled on a grid_size x grid_size grid. The grid covers only the central grid_span of the box's width
/// and height, to avoid background pixels.
constexpr int grid_size = 5, points_per_box = grid_size * grid_size, min_tracked_points = 3;
constexpr float grid_span = .6F, max_scale_change = 1.25F;
/// A box edge within this fraction of the frame size from the border is treated as clipped by the border.
constexpr float border_margin = .02F;

float compute_median(std::vector<float>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// Clips `box` to the frame, as a detector does. An edge of `previous_box` that was at the border does not move inward,
/// because the object may still be entering the frame. Returns nullopt if the clipped box is empty.
std::optional<Box> clip_to_frame(const Box& box, const Box& previous_box) {
  const auto clip_lower_edge = [](float edge, float previous_edge) {
    return std::max(previous_edge < border_margin ? std::min(edge, previous_edge) : edge, 0.F);
  };
  const auto clip_upper_edge = [&](float edge, float previous_edge) {
    return 1 - clip_lower_edge(1 - edge, 1 - previous_edge);
  };
  const Box clipped = Box::from_edges(clip_lower_edge(box.get_left(), previous_box.get_left()),
                                      clip_lower_edge(box.get_top(), previous_box.get_top()),
                                      clip_upper_edge(box.get_right(), previous_box.get_right()),
                                      clip_upper_edge(box.get_bottom(), previous_box.get_bottom()));
  return clipped.w > 0 && clipped.h > 0 ? std::optional(clipped) : std::nullopt;
}

std::optional<Box> propagate_box(const Box& box, std::span<const video::Point> start_points,
                                 std::span<const std::optional<video::Point>> end_points, const Image& frame) {
  std::vector<std::pair<video::Point, video::Point>> point_pairs;
  for (std::size_t i = 0; i < start_points.size(); ++i)
    if (const auto& end = end_points[i]) point_pairs.emplace_back(start_points[i], *end);
  if (std::ssize(point_pairs) < min_tracked_points) return std::nullopt;
  // The scale is the median change of the pairwise distances. Each point then gives one estimate of the new center.
  const auto compute_distance = [](video::Point a, video::Point b) { return std::hypot(a.x - b.x, a.y - b.y); };
  std::vector<float> distance_ratios;
  for (std::size_t i = 0; i < point_pairs.size(); ++i)
    for (std::size_t j = 0; j < i; ++j)
      if (const float start_distance = compute_distance(point_pairs[i].first, point_pairs[j].first);
          start_distance >= 1)
        distance_ratios.push_back(compute_distance(point_pairs[i].second, point_pairs[j].second) / start_distance);
  const float scale =
      distance_ratios.empty() ? 1 : std::clamp(compute_median(distance_ratios), 1 / max_scale_change, max_scale_change);
  std::vector<float> center_xs;
  std::vector<float> center_ys;
  for (const auto& [start, end] : point_pairs) {
    center_xs.push_back((end.x - scale * start.x) / static_cast<float>(frame.w) + scale * box.x);
    center_ys.push_back((end.y - scale * start.y) / static_cast<float>(frame.h) + scale * box.y);
  }
  return clip_to_frame(
      {.x = compute_median(center_xs), .y = compute_median(center_ys), .w = box.w * scale, .h = box.h * scale}, box);
}

}  // namespace

Image make_flow_frame(const ImageView& frame) {
  const int longest_side = std::max({frame.w, frame.h, max_flow_side});
  const auto downscale_side = [&](int extent) {
    return static_cast<int>(std::max<Index>(Index{extent} * max_flow_side / longest_side, 1));
  };
  Image gray(downscale_side(frame.w), downscale_side(frame.h), 1);
  const int channel = frame.c > 1 ? 1 : 0;
  std::vector<LerpCoefficients> x_lerps(gray.w);
  for (int x = 0; x < gray.w; ++x) x_lerps[x] = LerpCoefficients::from_position(x, frame.w, gray.w);
  for (int y = 0; y < gray.h; ++y) {
    const LerpCoefficients y_lerp = LerpCoefficients::from_position(y, frame.h, gray.h);
    std::ranges::transform(x_lerps, gray.at(0, y), [&](const LerpCoefficients& x_lerp) {
      const float value = frame.is_float ? sample_bilinear<float>(frame, x_lerp, y_lerp, channel)
                                         : sample_bilinear<std::uint8_t>(frame, x_lerp, y_lerp, channel);
      return static_cast<std::uint8_t>(value > 0 ? std::min(value * 256, 255.F) : 0);
    });
  }
  return gray;
}

std::vector<std::optional<Box>> propagate_boxes(const Image& previous_frame, const Image& current_frame,
                                                std::span<const Box> boxes) {
  std::vector<std::optional<Box>> propagated_boxes(boxes.size());
  if (boxes.empty() || previous_frame.w != current_frame.w || previous_frame.h != current_frame.h)
    return propagated_boxes;
  // Returns a pixel coordinate, at most one frame size outside the frame.
  const auto get_grid_coordinate = [](int grid_index, float center, float size, int extent) {
    return std::clamp(center + size * grid_span * (static_cast<float>(grid_index) / (grid_size - 1) - .5F), -1.F, 2.F) *
           static_cast<float>(extent);
  };
  std::vector<video::Point> start_points;
  for (const Box& box : boxes)
    for (int i = 0; i < points_per_box; ++i)
      start_points.push_back({.x = get_grid_coordinate(i % grid_size, box.x, box.w, previous_frame.w),
                              .y = get_grid_coordinate(i / grid_size, box.y, box.h, previous_frame.h)});
  const std::vector<std::optional<video::Point>> end_points =
      video::track_points(previous_frame, current_frame, start_points);
  for (std::size_t i = 0; i < boxes.size(); ++i)
    propagated_boxes[i] =
        propagate_box(boxes[i], std::span(start_points).subspan(i * points_per_box, points_per_box),
                      std::span(end_points).subspan(i * points_per_box, points_per_box), previous_frame);
  return propagated_boxes;
}

}  // namespace nightjar
