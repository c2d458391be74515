#pragma once

#include <map>
#include <optional>

#include "data/dataset.hpp"
#include "eval/average_precision.hpp"

namespace nightjar {

/// A self-contained HTML page with per-class AP, precision-recall curves, a confusion matrix and the worst errors.
class ErrorAnalysisReport {
 public:
  ErrorAnalysisReport(const Dataset& dataset, std::span<const std::string> class_names, EvalOptions options)
      : dataset_(dataset),
        class_names_(class_names),
        options_(std::move(options)),
        target_counts_(class_names.size()) {}

  void add_image(int image_index, const Detections& detections);
  [[nodiscard]] std::string render_html(std::string_view title, const DetectionMetrics& metrics,
                                        const MeanApAccumulator& accumulator) const;

 private:
  /// A false negative with the prediction that overlaps it most, or a false positive with the ground-truth box that
  /// determines its `kind`. That second box may be absent.
  struct DetectionError {
    float severity = 0;  // the box area of a false negative, or the confidence of a false positive
    int image_index = 0;
    std::optional<GroundTruth> ground_truth, prediction;
    float confidence = 0;
    std::string_view kind;  // empty for a false negative
  };

  /// In the confusion matrix, the predicted class of a false negative and the true class of an unmatched detection.
  static constexpr int background_class = -1;

  [[nodiscard]] std::string format_class_name(int class_id) const;
  [[nodiscard]] std::string render_confusion_matrix() const;
  [[nodiscard]] std::string render_gallery(std::span<const DetectionError> errors) const;
  [[nodiscard]] DetectionError classify_false_positive(int image_index, const GroundTruth& prediction,
                                                       float confidence) const;

  const Dataset& dataset_;
  std::span<const std::string> class_names_;
  EvalOptions options_;
  int image_count_ = 0;
  std::vector<int> target_counts_;                                 // by class, in the images that were added
  std::map<std::pair<int, int>, int> confusion_counts_;            // keyed by (true class, predicted class)
  std::vector<DetectionError> false_negatives_, false_positives_;  // the most severe only, in descending order
};

}  // namespace nightjar
