#pragma once

#include <mutex>
#include <optional>

#include "train/train_observer.hpp"
#include "video/preview_server.hpp"

namespace nightjar::cli {

/// Serves a training run over HTTP: the loss chart as an MJPEG stream, and the metrics on a web page.
class TrainDashboard {
 public:
  TrainDashboard(const PreviewOptions& options, std::string run_name, int iteration_count, const LogCallback& log_info);

  void set_progress(const TrainingProgress& progress);
  void set_map(double map, double best_map);
  void set_worker_stats(std::span<const WorkerStats> worker_stats);
  void publish_chart(const Image& chart);

 private:
  std::string format_status_json();

  std::string run_name_;
  int iteration_count_;
  std::mutex mutex_;
  TrainingProgress progress_;
  std::optional<double> map_, best_map_;  // unset before the first evaluation
  std::vector<WorkerStats> worker_stats_;
  PreviewServer preview_server_;  // declared last, so that its threads stop before the other members are destroyed
};

}  // namespace nightjar::cli
