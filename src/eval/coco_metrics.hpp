#pragma once

#include <span>

#include "base/portable.hpp"
#include "data/coco_json.hpp"

namespace nightjar {

/// The match result of one detection. Each mask has one bit per (area range, IoU threshold).
struct CocoOutcome {
  double score;
  int category_index;
  int rank;  // by descending score, within its image and category
  std::uint64_t true_positive_mask = 0, ignored_mask = 0;
};

/// Matches the detections of one image to its targets, and appends the results to `outcomes`.
void match_coco_image(std::vector<CocoBox> targets, std::vector<CocoBox> detections,
                      std::vector<CocoOutcome>& outcomes);

/// Returns the first COCO metric, the AP over IoU thresholds from 0.5 to 0.95, or 0 if there are no targets.
/// `target_counts` is indexed by category.
double compute_coco_ap(std::vector<CocoOutcome> outcomes, std::span<const Index> target_counts);

/// Computes and formats the 12 COCO bounding-box metrics as pycocotools does. A metric with no ground truth is -1.
std::string compute_coco_summary(std::vector<CocoBox> targets, std::vector<CocoBox> detections, int thread_count);

}  // namespace nightjar
