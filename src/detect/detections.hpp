#pragma once

#include <vector>

#include "base/box.hpp"
#include "model/layers.hpp"

namespace nightjar {

/// A predicted box, in coordinates normalized to the image size.
struct Candidate {
  Box box;
  float objectness = 0;
  int track_id = 0;  // 0 if not tracked
};

/// A candidate's score for one class.
struct ClassScore {
  int candidate_index = 0, class_id = 0;
  float value = 0;
};

/// The detections in one image. Boxes are not clipped to the image.
struct Detections {
  std::vector<Candidate> candidates;
  /// Only the scores above the threshold, sorted by (candidate_index, class_id).
  std::vector<ClassScore> scores;

  [[nodiscard]] const Box& get_box(const ClassScore& score) const { return candidates[score.candidate_index].box; }
};

struct NmsParams {
  NmsKind kind = NmsKind::standard;
  float iou_threshold = .45F;
  float beta = .6F;                // the exponent of the DIoU distance penalty
  bool is_class_agnostic = false;  // keeps only the best class of each box, and lets all classes suppress each other
};

/// Greedy non-maximum suppression. Removes entries from `detections.scores`; the candidates are unchanged.
void apply_nms(Detections& detections, const NmsParams& params);

}  // namespace nightjar
