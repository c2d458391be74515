#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"

namespace nightjar {

/// A worker's statistics since they were last logged. Its time is split into data wait, peer wait and compute.
struct WorkerStats {
  double image_count = 0, total_seconds = 0, data_wait_seconds = 0, peer_wait_seconds = 0;
  float loss = 0;

  [[nodiscard]] double get_compute_seconds() const { return total_seconds - data_wait_seconds - peer_wait_seconds; }
};

/// One point of rank 0's average loss, or of the mAP.
struct MetricPoint {
  int iteration = 0;
  double value = 0;
  bool is_map = false;
};

/// Writes training metrics as log messages and as rows of a CSV file.
class MetricsLog {
 public:
  /// Removes existing rows after `iteration`, which a resumed run will write again.
  MetricsLog(Path path, int iteration, LogCallback log_info, LogCallback warn);

  /// Returns the loss and mAP points of the rows that the constructor kept.
  [[nodiscard]] std::span<const MetricPoint> get_history() const { return history_; }

  void log_worker_stats(int iteration, float learning_rate, std::span<const WorkerStats> worker_stats);
  void log_map(int iteration, double mean_ap);

 private:
  void append_rows(const std::string& rows);

  Path path_;
  std::vector<MetricPoint> history_;
  LogCallback log_info_, warn_;
  std::set<std::string> issued_warnings_;
};

/// Returns a message that names the bottleneck and a remedy, or nullopt if training is compute-bound.
std::optional<std::string> diagnose_bottleneck(std::span<const WorkerStats> worker_stats);

}  // namespace nightjar
