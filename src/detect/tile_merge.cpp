#include "detect/tile_merge.hpp"

#include <algorithm>
#include <map>
#include <ranges>

namespace nightjar {
namespace {

/// A rectangle in image pixels.
struct PixelBounds {
  float left, top, right, bottom;

  static PixelBounds from_rect(const Rect& rect) {
    return {.left = static_cast<float>(rect.x),
            .top = static_cast<float>(rect.y),
            .right = static_cast<float>(rect.x + rect.w),
            .bottom = static_cast<float>(rect.y + rect.h)};
  }

  [[nodiscard]] bool is_empty() const { return right <= left || bottom <= top; }
  [[nodiscard]] Box to_box() const { return Box::from_edges(left, top, right, bottom); }
  [[nodiscard]] PixelBounds intersect_with(const PixelBounds& other) const {
    return {.left = std::max(left, other.left),
            .top = std::max(top, other.top),
            .right = std::min(right, other.right),
            .bottom = std::min(bottom, other.bottom)};
  }
  [[nodiscard]] PixelBounds unite_with(const PixelBounds& other) const {
    return {.left = std::min(left, other.left),
            .top = std::min(top, other.top),
            .right = std::max(right, other.right),
            .bottom = std::max(bottom, other.bottom)};
  }
  bool operator==(const PixelBounds&) const = default;
};

/// The class of a truncated box is less reliable, so the box ranks below an untruncated one.
constexpr float truncated_score_factor = .5F;
constexpr float unbounded = 1e9;
constexpr PixelBounds unbounded_region{.left = -unbounded, .top = -unbounded, .right = unbounded, .bottom = unbounded};

/// One class score of one box.
struct TileDetection {
  PixelBounds box;
  /// The region in which `box` describes the object. It ends at each tile edge that truncates the box.
  PixelBounds valid_region;
  float score, objectness;
  int class_id, tile_index;
  float penalized_score = 0;  // `score`, times truncated_score_factor if the box is truncated

  [[nodiscard]] bool is_truncated() const { return valid_region != unbounded_region; }
};

void append_tile_detections(const Tile& tile, int tile_index, const Detections& detections, int w, int h,
                            std::vector<TileDetection>& result) {
  constexpr float edge_margin = .04F;  // a box that ends within this fraction of a tile's edge is truncated
  const Rect& rect = tile.rect;
  const auto to_x = [&](float x) { return static_cast<float>(rect.x) + x * static_cast<float>(rect.w); };
  const auto to_y = [&](float y) { return static_cast<float>(rect.y) + y * static_cast<float>(rect.h); };
  for (const ClassScore& score : detections.scores) {
    const auto& [box, objectness, track_id] = detections.candidates[score.candidate_index];
    if (box.w * static_cast<float>(rect.w) < tile.min_box_w && box.h * static_cast<float>(rect.h) < tile.min_box_h)
      continue;
    result.push_back(
        {.box = {.left = to_x(box.get_left()),
                 .top = to_y(box.get_top()),
                 .right = to_x(box.get_right()),
                 .bottom = to_y(box.get_bottom())},
         .valid_region = {.left = rect.x > 0 && box.get_left() < edge_margin ? to_x(0) : -unbounded,
                          .top = rect.y > 0 && box.get_top() < edge_margin ? to_y(0) : -unbounded,
                          .right = rect.x + rect.w < w && box.get_right() > 1 - edge_margin ? to_x(1) : unbounded,
                          .bottom = rect.y + rect.h < h && box.get_bottom() > 1 - edge_margin ? to_y(1) : unbounded},
         .score = score.value,
         .objectness = objectness,
         .class_id = score.class_id,
         .tile_index = tile_index});
    result.back().penalized_score = score.value * (result.back().is_truncated() ? truncated_score_factor : 1);
  }
}

/// The IoU of the boxes within the region where both describe their objects.
float compute_valid_region_iou(const TileDetection& a, const TileDetection& b) {
  if (a.box.intersect_with(b.box).is_empty()) return 0;
  const PixelBounds region = a.valid_region.intersect_with(b.valid_region);
  const PixelBounds part_a = a.box.intersect_with(region);
  const PixelBounds part_b = b.box.intersect_with(region);
  return part_a.is_empty() || part_b.is_empty() ? 0 : compute_iou(part_a.to_box(), part_b.to_box());
}

/// Extends `kept` at each truncated edge beyond which the valid region of `other` extends.
void extend_truncated_edges(TileDetection& kept, const TileDetection& other) {
  constexpr float min_score_ratio = .2F;
  if (other.penalized_score < min_score_ratio * kept.penalized_score) return;
  const PixelBounds valid_region = kept.valid_region.unite_with(other.valid_region);
  for (const auto side : {&PixelBounds::left, &PixelBounds::top, &PixelBounds::right, &PixelBounds::bottom})
    if (valid_region.*side != kept.valid_region.*side) kept.box.*side = other.box.*side;
  kept.valid_region = valid_region;
}

/// Greedy NMS across tiles, which extends a kept box with the boxes that it suppresses.
class TileMerger {
 public:
  TileMerger(std::span<const Tile> tiles, const NmsParams& params)
      : params_(params), neighbors_(tiles.size()), kept_by_tile_(tiles.size()) {
    for (int a = 0; a < std::ssize(tiles); ++a)
      for (int b = 0; b < std::ssize(tiles); ++b)
        if (a != b &&
            !PixelBounds::from_rect(tiles[a].rect).intersect_with(PixelBounds::from_rect(tiles[b].rect)).is_empty())
          neighbors_[a].push_back(b);
  }

  /// Detections must be added by descending penalized_score.
  void add_detection(const TileDetection& detection) {
    const int class_key = params_.is_class_agnostic ? 0 : detection.class_id;
    int best_index = -1;
    float best_iou = params_.iou_threshold;
    for (const int tile_index : neighbors_[detection.tile_index])
      for (auto [entry, end] = kept_by_tile_[tile_index].equal_range(class_key); entry != end; ++entry)
        if (const float iou = compute_valid_region_iou(kept_[entry->second], detection); iou > best_iou) {
          best_iou = iou;
          best_index = entry->second;
        }
    if (best_index < 0) {
      best_index = static_cast<int>(kept_.size());
      kept_.push_back(detection);
    } else if (kept_[best_index].is_truncated()) {
      extend_truncated_edges(kept_[best_index], detection);  // it may now extend into this tile
    } else {
      return;
    }
    kept_by_tile_[detection.tile_index].emplace(class_key, best_index);
  }

  [[nodiscard]] std::span<const TileDetection> get_kept_detections() const { return kept_; }

 private:
  NmsParams params_;
  std::vector<std::vector<int>> neighbors_;  // for each tile, the other tiles that overlap it
  std::vector<TileDetection> kept_;
  std::vector<std::multimap<int, int>> kept_by_tile_;  // from the class to an index into kept_
};

}  // namespace

Detections merge_tile_detections(std::span<const Tile> tiles, std::span<const Detections> tile_detections, int w, int h,
                                 float score_threshold, const NmsParams& params) {
  std::vector<TileDetection> detections;
  for (int i = 0; i < std::ssize(tiles); ++i) append_tile_detections(tiles[i], i, tile_detections[i], w, h, detections);
  std::ranges::stable_sort(detections, std::ranges::greater{}, &TileDetection::penalized_score);
  TileMerger merger(tiles, params);
  for (const TileDetection& detection : detections) merger.add_detection(detection);

  // Without coarser tiles, a large object is only detected in parts, so its merged box has no penalty.
  const bool is_single_scale = tiles.back().min_box_w == 0;
  Detections result;
  for (const TileDetection& detection : merger.get_kept_detections()) {
    const float score = is_single_scale && !detection.is_truncated() ? detection.score : detection.penalized_score;
    if (score <= score_threshold) continue;
    const Box box = detection.box.to_box();
    result.scores.push_back({.candidate_index = static_cast<int>(result.candidates.size()),
                             .class_id = detection.class_id,
                             .value = score});
    result.candidates.push_back({.box = {.x = box.x / static_cast<float>(w),
                                         .y = box.y / static_cast<float>(h),
                                         .w = box.w / static_cast<float>(w),
                                         .h = box.h / static_cast<float>(h)},
                                 .objectness = detection.objectness});
  }
  if (params.iou_threshold < 1) apply_nms(result, params);  // extended boxes may now coincide
  return result;
}

}  // namespace nightjar
