#pragma once

#include "train/step_runner.hpp"
#include "train/time_limit.hpp"

namespace nightjar {

/// Produces and consumes the reports that the ranks all-gather after each step: throughput statistics, divergence,
/// stop requests and the end that -time_limit allows. All ranks process the same reports at the same step, so they stop
/// together.
class StatusExchange {
 public:
  explicit StatusExchange(TrainingRun& run);

  /// Call this after `run` has been updated for `step`.
  void record_step(const StepResult& step);
  /// Whether this rank has diverged. The other ranks find out from its next report.
  [[nodiscard]] bool has_diverged_locally() const { return local_report_.divergence_iteration > 0; }
  /// Whether any processed report contained a stop request.
  [[nodiscard]] bool is_stop_requested() const { return stop_requested_; }
  void reset_stats();

  /// Returns this rank's serialized report. Resets the statistics if the report will be logged.
  std::string take_report();
  /// `messages` holds every rank's report, or is empty. Throws FatalTrainingError if a rank has diverged.
  void process_reports(std::span<const std::string> messages);

 private:
  struct RankReport {
    WorkerStats stats;
    int iteration = 0;  // of the last recorded step
    float learning_rate = 0;
    int divergence_iteration = 0;  // the first iteration with a non-finite loss or gradients, or 0
    int end_iteration = 0;         // the estimate for -time_limit, or 0
    bool is_log_due = false, stop_requested = false;
  };

  TrainingRun& run_;
  RankReport local_report_;
  int last_log_iteration_;
  bool stop_requested_ = false;
  std::optional<TimeLimit> time_limit_;
};

}  // namespace nightjar
