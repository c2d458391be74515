#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/portable.hpp"

namespace nightjar {

struct AccuracyCounts {
  Index image_count = 0, top_1_count = 0, top_k_count = 0;

  /// The accuracies are 0 if there is no image.
  [[nodiscard]] double get_top_1_accuracy() const;
  [[nodiscard]] double get_top_k_accuracy() const;
  AccuracyCounts& operator+=(const AccuracyCounts& other);
};

struct ClassificationMetrics {
  int top_k = 1;
  AccuracyCounts total;
  std::vector<AccuracyCounts> per_class;
};

/// Computes a classifier's top-1 and top-k accuracy.
class AccuracyAccumulator {
 public:
  AccuracyAccumulator(int class_count, int top_k)
      : metrics_{.top_k = top_k, .per_class = std::vector<AccuracyCounts>(class_count)} {}

  /// `class_id` is the ground-truth class. Another class with an equal score ranks above it.
  void add_image(std::span<const float> scores, int class_id);
  [[nodiscard]] const ClassificationMetrics& get_metrics() const { return metrics_; }

  /// The format is raw memory, so it is valid only for another process of the same build.
  [[nodiscard]] std::string serialize() const;
  /// Adds the results of the accumulator whose serialize() returned `bytes`.
  void merge_serialized(std::string_view bytes);

 private:
  void add_counts(int class_id, const AccuracyCounts& counts);

  ClassificationMetrics metrics_;
};

}  // namespace nightjar
