#pragma once

#include "eval/evaluate.hpp"
#include "train/training_run.hpp"

namespace nightjar {

/// Evaluates parameters on the validation set, of which each rank has a contiguous shard. The inference network and the
/// decoded images are kept from one evaluation to the next.
class DistributedEvaluator {
 public:
  /// `cache_bytes` limits the host memory of the decoded images.
  DistributedEvaluator(const TrainingRun& run, std::size_t cache_bytes);

  /// Collective. All ranks return the merged metrics. If any rank fails, all throw its message as a FatalTrainingError.
  Metrics evaluate_on_all_ranks(std::span<const float> parameters);

 private:
  struct ShardEvaluation {
    std::string serialized_result, error_message;
    std::vector<CocoOutcome> coco_outcomes;
    int evaluated_count = 0;
  };

  void load_network(std::span<const float> parameters, int ranks_on_device);
  ShardEvaluation evaluate_shard(std::span<const float> parameters);

  const TrainingRun& run_;
  int first_index_;  // of this rank's shard
  ImageSource source_;
  std::unique_ptr<Network> network_;  // null before the first evaluation, and after a failed one
};

}  // namespace nightjar
