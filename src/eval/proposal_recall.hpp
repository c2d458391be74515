#pragma once

#include <span>
#include <string>

#include "detect/detect.hpp"

namespace nightjar {

/// Class-agnostic recall, as in Darknet's `detector recall`. The proposals are the candidates that survive NMS on
/// objectness, and a ground-truth box is recalled if its IoU with any proposal exceeds 0.5.
class ProposalRecallAccumulator {
 public:
  /// The detections passed to add_image() must be computed with these options.
  static constexpr DetectOptions detect_options{.score_threshold = .001F, .nms_threshold = 1, .force_stretch = true};

  void add_image(Detections detections, std::span<const GroundTruth> targets);
  /// Formats Darknet's log line with the totals so far. At least one image must have been added.
  [[nodiscard]] std::string format_log_line(Index image_index) const;

 private:
  int image_count_ = 0, target_count_ = 0, recalled_count_ = 0;
  double proposal_count_ = 0, iou_sum_ = 0;
};

}  // namespace nightjar
