#pragma once

#include "train/metrics_log.hpp"

namespace nightjar {

/// The average loss, sampled at about one point per pixel of the chart. It is stored in the state file, since the CSV
/// log has only every 100th iteration.
class LossHistory {
 public:
  /// Loads a result of get_values(), dropping the points after `iteration`.
  void restore(std::span<const float> values, int iteration);
  void add(int iteration, float loss, int max_batches);
  /// Returns interleaved (iteration, loss) pairs.
  [[nodiscard]] const std::vector<float>& get_values() const { return values_; }
  /// Returns the mAP points of `log_points` and its loss points that precede this history, followed by this history.
  [[nodiscard]] std::vector<MetricPoint> merge_with_log(std::span<const MetricPoint> log_points) const;

 private:
  std::vector<float> values_;
};

}  // namespace nightjar
