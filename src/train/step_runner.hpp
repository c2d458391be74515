#pragma once

#include <atomic>

#include "data/loader.hpp"
#include "train/sample_renderer.hpp"
#include "train/training_run.hpp"

namespace nightjar {

struct StepResult {
  TrainingPosition position;
  bool is_first_step = false;  // since the training state was created
  float loss = 0, learning_rate = 0;
  double total_seconds = 0, data_wait_seconds = 0;  // of the host, to launch the step and to wait for its result
};

/// Runs optimizer steps on this rank's shard of each batch, with gradient accumulation over its micro-batches. It
/// calls no collectives.
class StepRunner {
 public:
  /// Starts the data loader at the current iteration of `run`, and renders the first micro-batch.
  explicit StepRunner(TrainingRun& run);

  /// Enqueues the next step, and advances the position and the step count of `run`. It does not wait for that step,
  /// but calls finish_step() for the previous one, and returns that result.
  std::optional<StepResult> launch_step();
  /// Waits for the last step that was launched, reports its head losses, and updates the loss scaler of `run`. Returns
  /// nullopt if that has already been done.
  std::optional<StepResult> finish_step();

 private:
  struct PendingStep {
    StepResult result;
    std::vector<PendingLosses> micro_batch_losses;  // those that `result` does not include yet
  };

  /// Loads and renders the next micro-batch, which belongs to the step that follows `completed_iterations`. Returns the
  /// seconds spent waiting for the loader.
  double load_micro_batch(int completed_iterations);
  /// Waits for the micro-batches of `step`, reports their head losses, and adds them to its loss.
  void collect_losses(PendingStep& step);

  TrainingRun& run_;
  std::atomic<int> end_iteration_;  // a copy of the run's, for the loader's threads
  DataLoaderOptions loader_options_;
  DataLoader loader_;
  SampleRenderer renderer_;
  std::optional<PendingStep> pending_step_;
};

}  // namespace nightjar
