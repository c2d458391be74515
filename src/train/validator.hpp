#pragma once

#include "train/distributed_evaluation.hpp"

namespace nightjar {

/// Schedules the evaluations on the validation set (-map), and maintains the `best` checkpoint. Its score is
/// the COCO AP with the nightjar recipe, and otherwise the primary metric.
class Validator {
 public:
  enum class Decision : std::uint8_t { continue_training, stop_early };

  explicit Validator(TrainingRun& run) : run_(run), evaluator_(run, run.options.cache_bytes / 2) {}

  /// Collective. A resumed run overwrites `best` only with an equal or higher score. This evaluates `best` again, since
  /// the validation data may have changed.
  void reevaluate_best_checkpoint();
  /// Keeps a resumed run's next evaluation, unless it is in the past or later than a new run's would be.
  void schedule_first_evaluation();
  [[nodiscard]] bool is_evaluation_due() const;
  /// Collective. A failed evaluation does not throw, so that the remaining checkpoints are still saved.
  Decision evaluate_and_save_best(std::span<const float> parameters);
  /// Throws FatalTrainingError if the evaluation of the final weights failed.
  void check_final_evaluation() const;

 private:
  [[nodiscard]] double get_score(const Metrics& metrics) const;
  /// Returns the iterations between evaluations.
  [[nodiscard]] int get_eval_interval() const;

  TrainingRun& run_;
  DistributedEvaluator evaluator_;
  std::string final_evaluation_error_;
};

}  // namespace nightjar
