#pragma once

#include <optional>

#include "distributed/process_group.hpp"
#include "train/checkpoint_state.hpp"

namespace nightjar {

/// Local SGD with overlapped communication. Each rank trains its own replica. The parameters are split into fragments,
/// which are averaged round-robin, one per step. A round all-reduces one fragment's weighted difference from its last
/// average, and its momentum, while the next step runs, and then applies the result to each replica as a correction.
/// The BF16 rounding error stays in the replica (error feedback).
///
/// The correction is only one step stale. With momentum, a correction that is several steps stale amplifies
/// oscillations between the replicas, and so does averaging the weights without their momentum.
class ModelAverager {
 public:
  /// `rank_weight` is this rank's fraction of the global batch. The networks of all ranks must have equal parameters,
  /// and the all-reduce of `group` must be initialized.
  ModelAverager(ProcessGroup& group, TrainingNetwork& network, Optimizer& optimizer, float rank_weight,
                int fragment_count);

  /// Returns the capacity, in elements, that ProcessGroup::init_all_reduce() must be given.
  static std::size_t get_transfer_capacity(const Graph& graph, int fragment_count);
  /// Returns the device memory that the constructor allocates.
  static std::size_t get_memory_bytes(const Graph& graph) { return sizeof(float) * graph.parameter_count; }

  /// Starts averaging fragment `step_count % fragment_count`. `message` is all-gathered in the same round.
  void start_round(int step_count, std::string message);
  /// Returns the messages, indexed by rank, or an empty vector if no round is in flight.
  std::vector<std::string> finish_round();

  // The following are collective operations, and require that no round is in flight.

  /// Replaces each rank's parameters and optimizer state by their weighted average.
  void synchronize_replicas();
  /// Collects the per-rank state that synchronize_replicas() would discard. Only rank 0 receives the arrays.
  ReplicaStates gather_replicas();
  /// Restores rank 0's `states` on all ranks. Returns false if they are from a different world size or optimizer.
  bool scatter_replicas(const ReplicaStates& states);

 private:
  /// Applies `op` to `element_count` elements of `values`, `base`, and the transfer arrays from `transfer_offset`.
  void apply_op(AveragingOp op, float* values, float* base, Index element_count, Index transfer_offset = 0);
  /// Applies `op` to the current fragment. The transfer arrays hold its parameters, followed by its momentum.
  void apply_to_fragment(AveragingOp op);
  /// Collective. Averages `values` (skipped if null) by all-reducing their difference from `base` (zero if null).
  void average_array(float* values, float* base);
  /// Returns the parameters and the optimizer's arrays, each of base_.size() elements.
  std::vector<float*> get_replica_arrays();

  ProcessGroup& group_;
  TrainingNetwork& network_;
  Optimizer& optimizer_;
  float rank_weight_;
  Index parameter_count_, fragment_count_;
  Index fragment_begin_ = 0, fragment_size_ = 0;  // of the last round
  DeviceArray<float> base_;                       // the last average of the parameters, identical on all ranks
  std::optional<ProcessGroup::Work> round_;       // the all-reduce in flight
};

}  // namespace nightjar
