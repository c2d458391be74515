#pragma once

#include <span>

#include "data/augment.hpp"
#include "engine/training_network.hpp"
#include "eval/metrics.hpp"
#include "train/metrics_log.hpp"

namespace nightjar {

struct TrainingProgress {
  int iteration = 0, end_iteration = 0;
  double epoch = 0;  // fractional
  float loss = 0, average_loss = 0, learning_rate = 0;
  double step_seconds = 0, remaining_seconds = 0;
  std::uint64_t images_seen = 0;  // since iteration 0
};

struct RunInfo {
  const Graph& graph;
  std::span<const std::string> class_names;  // empty without -map
  int iterations_per_step = 1;
  std::span<const MetricPoint> history;  // from before the run was resumed
  Path chart_path;                       // in the backup directory
};

/// Callbacks from the training loop to the front end, always on the thread that called train().
class TrainObserver {
 public:
  virtual ~TrainObserver() = default;
  virtual void log_info(std::string_view message) = 0;
  virtual void log_warning(std::string_view message) = 0;
  /// Called after all inputs have been validated and all memory has been allocated.
  virtual void on_train_begin(const RunInfo& run_info) = 0;
  /// `read_sample` downloads the sample from the network's input, which synchronizes with the device.
  virtual void on_sample_loaded(const std::function<Sample()>& read_sample) = 0;
  virtual void on_micro_batch_end(const Layer& head, const HeadLoss& loss, int batch_size) = 0;
  virtual void on_iteration_end(const TrainingProgress& progress) = 0;
  /// Called with every rank's statistics, each time the ranks exchange reports.
  virtual void on_worker_stats(std::span<const WorkerStats> /*worker_stats*/) {}
  virtual void on_evaluation_end(int iteration, const Metrics& metrics, double best_map) = 0;
  /// Blocks until the files that the callbacks write in the background are complete.
  virtual void wait_for_writes() {}
  /// No other callback follows this one.
  virtual void on_train_end() {}
};

}  // namespace nightjar
