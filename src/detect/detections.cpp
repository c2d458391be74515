#include "detect/detections.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>
#include <utility>

namespace nightjar {
namespace {

/// Spatial index of the boxes of one class that NMS has kept: a uniform grid, with each box in every cell it overlaps.
class KeptBoxGrid {
 public:
  void reset(std::size_t box_count) {
    constexpr int max_grid_size = 24;
    grid_size_ = std::clamp(static_cast<int>(std::sqrt(box_count) / 2), 1, max_grid_size);  // about 4 boxes per cell
    cells_.resize(std::max<std::size_t>(cells_.size(), Index{grid_size_} * grid_size_));
    for (std::vector<Box>& cell : std::span(cells_).first(Index{grid_size_} * grid_size_)) cell.clear();
  }

  void insert(const Box& box) {
    for (int y = to_cell_index(box.get_top()); y <= to_cell_index(box.get_bottom()); ++y)
      for (int x = to_cell_index(box.get_left()); x <= to_cell_index(box.get_right()); ++x)
        cells_[y * grid_size_ + x].push_back(box);
  }

  // For every NmsKind, the overlap metric <= IoU <= intersection area / area of `box`. A kept box can thus suppress
  // `box` only if it covers at least min_coverage of it, and then it extends to within search_radius (as a fraction of
  // the box size) of its center. Only the cells of that region are searched.
  [[nodiscard]] bool is_suppressed(const Box& box, const NmsParams& params) const {
    const float min_coverage = .99F * params.iou_threshold;  // with a margin for rounding errors
    const float search_radius = std::max(.5F - min_coverage, 0.F);
    for (int y = to_cell_index(box.y - search_radius * box.h); y <= to_cell_index(box.y + search_radius * box.h); ++y)
      for (int x = to_cell_index(box.x - search_radius * box.w); x <= to_cell_index(box.x + search_radius * box.w); ++x)
        for (const Box& kept_box : cells_[y * grid_size_ + x])
          if (compute_intersection_area(box, kept_box) >= min_coverage * box.w * box.h &&
              exceeds_threshold(BoxOverlap(box, kept_box), params))
            return true;
    return false;
  }

 private:
  [[nodiscard]] int to_cell_index(float coordinate) const {
    return coordinate > 0
               ? std::min(static_cast<int>(std::min(coordinate, 1.F) * static_cast<float>(grid_size_)), grid_size_ - 1)
               : 0;
  }

  static float compute_intersection_area(const Box& a, const Box& b) {
    return max(min(a.get_right(), b.get_right()) - max(a.get_left(), b.get_left()), 0.F) *
           max(min(a.get_bottom(), b.get_bottom()) - max(a.get_top(), b.get_top()), 0.F);
  }

  static bool exceeds_threshold(const BoxOverlap& overlap, const NmsParams& params) {
    constexpr float greedy_beta = .6F;  // the DIoU exponent of Darknet's greedynms
    if (overlap.compute_iou() <= params.iou_threshold) return false;
    return params.kind == NmsKind::standard ||
           overlap.compute_diou(params.kind == NmsKind::greedy ? greedy_beta : params.beta) > params.iou_threshold;
  }

  int grid_size_ = 1;
  std::vector<std::vector<Box>> cells_;
};

}  // namespace

void apply_nms(Detections& detections, const NmsParams& params) {
  std::vector<ClassScore>& scores = detections.scores;
  const auto get_group = [&](const ClassScore& score) { return params.is_class_agnostic ? 0 : score.class_id; };
  std::ranges::sort(scores, {}, [&](const ClassScore& s) {
    return std::tuple(get_group(s), -s.value, s.candidate_index, s.class_id);
  });
  std::vector<char> is_candidate_visited(params.is_class_agnostic ? detections.candidates.size() : 0);
  std::vector<ClassScore> kept_scores;
  KeptBoxGrid kept_boxes;
  for (auto current = scores.begin(); current != scores.end();) {
    const auto class_end = std::ranges::upper_bound(current, scores.end(), get_group(*current), {}, get_group);
    kept_boxes.reset(class_end - current);
    for (; current != class_end; ++current) {
      if (params.is_class_agnostic && std::exchange(is_candidate_visited[current->candidate_index], 1) != 0) continue;
      if (kept_boxes.is_suppressed(detections.get_box(*current), params)) continue;
      kept_boxes.insert(detections.get_box(*current));
      kept_scores.push_back(*current);
    }
  }
  std::ranges::sort(kept_scores, {}, [](const ClassScore& s) { return std::pair(s.candidate_index, s.class_id); });
  scores = std::move(kept_scores);
}

}  // namespace nightjar
