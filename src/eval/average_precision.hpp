#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "detect/detect.hpp"

namespace nightjar {

struct EvalOptions {
  float confidence_threshold = .25F;  // applies to the TP and FP counts, not to AP
  float iou_threshold = .5F;
  int recall_point_count = 0;  // N-point interpolated AP; 0 integrates the whole precision-recall curve
  DetectOverrides overrides;

  [[nodiscard]] bool includes_class(Index class_id) const {
    return overrides.class_ids.empty() || std::ranges::contains(overrides.class_ids, class_id);
  }
};

struct ClassMetrics {
  double ap = 0;
  Index true_positives = 0, false_positives = 0, target_count = 0;
};

struct DetectionMetrics {
  std::vector<ClassMetrics> per_class;
  /// Mean over all classes, or over those of EvalOptions::overrides. A class with no ground-truth boxes has an AP of 0.
  double mean_ap = 0;
  Index detection_count = 0, target_count = 0, true_positives = 0, false_positives = 0;
  double precision = 0, recall = 0, f1 = 0;
  double average_iou = 0;         // over true and false positives; a false positive counts as 0
  std::optional<double> coco_ap;  // only computed during training
};

/// Computes Darknet's mAP. Each detection is matched to the ground-truth box of its class with the highest IoU. For
/// each box, the highest-confidence match is a true positive; the others are false positives, even if they also overlap
/// an unmatched box. Stores 8 bytes per detection.
class MeanApAccumulator {
 public:
  MeanApAccumulator(int class_count, EvalOptions options) : options_(std::move(options)), class_stats_(class_count) {}

  /// Detections that match none of `targets` but one of `difficult_targets` are ignored.
  void add_image(const Detections& detections, std::span<const GroundTruth> targets,
                 std::span<const GroundTruth> difficult_targets = {});
  DetectionMetrics compute_metrics();

  struct PrCurvePoint {
    float confidence, precision, recall;
  };

  /// Returns a point for each true positive of the class, by descending confidence. Call compute_metrics() first.
  [[nodiscard]] std::vector<PrCurvePoint> get_pr_curve(int class_id) const;

  /// The format is raw memory, so it is valid only for another process of the same build.
  [[nodiscard]] std::string serialize() const;
  /// Adds the results of the accumulator whose serialize() returned `bytes`, as if its images had been added here.
  void merge_serialized(std::string_view bytes);

 private:
  struct DetectionOutcome {
    float confidence;
    bool is_true_positive;
  };

  struct ClassStats {
    std::vector<DetectionOutcome> outcomes;
    Index target_count = 0;
  };

  EvalOptions options_;
  std::vector<ClassStats> class_stats_;
  double iou_sum_ = 0;
};

}  // namespace nightjar
