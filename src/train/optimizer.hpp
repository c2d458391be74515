#pragma once

#include <vector>

#include "engine/training_network.hpp"

namespace nightjar {

/// Arrays that the optimizer does not use are empty.
struct OptimizerState {
  int step_count = 0, ema_step_count = 0;
  std::vector<float> momentum, second_moment, ema;
  std::vector<float> step_scales;  // of each ParameterSegment; they depend on the run's initial weights
};

/// SGD with momentum, Adam or AdamW, plus an exponential moving average (EMA) of the parameters, on a network's flat
/// buffers.
class Optimizer {
 public:
  /// `batch_size` is the cfg's batch. A step uses the gradients of `shard_size` images and advances the iteration by
  /// `iterations_per_step`.
  Optimizer(TrainingNetwork& network, int batch_size, int shard_size, int iterations_per_step);
  Optimizer(TrainingNetwork& network, int batch_size) : Optimizer(network, batch_size, batch_size, 1) {}
  static std::size_t get_memory_bytes(const Graph& graph);

  /// Updates the parameters and zeroes the gradients, for the step that ends at `iteration` (1-based).
  void step(int iteration, float learning_rate);
  /// Call this once after each step(), before the next. It waits for that step, but not for later ops. A step skipped
  /// because of gradient overflow is excluded from Adam's bias correction. Returns the loss scaler's state, if the
  /// network has one.
  std::optional<LossScaler> finish_step();

  [[nodiscard]] OptimizerState get_state() const;
  /// Ignores arrays whose sizes do not match, since the cfg may have changed since `state` was saved.
  void load_state(const OptimizerState& state);
  /// Returns mutable device pointers. Unused arrays are null.
  OptimizerBuffers get_buffers();

  /// Returns whether the EMA has been updated at least once.
  [[nodiscard]] bool has_ema() const { return ema_step_count_ > 0; }
  /// Returns the network's parameters, with the trainable ones replaced by their EMA.
  [[nodiscard]] std::vector<float> get_ema_parameters() const;

  /// Darknet's EMA is updated from max_batches / 2, and replaces the parameters this many iterations before
  /// max_batches.
  static constexpr int ema_swap_margin = 1000;

 private:
  [[nodiscard]] float get_ema_decay() const;

  TrainingNetwork& network_;
  OptimizerOptions options_;
  int batch_size_, shard_size_, iterations_per_step_, max_batches_, step_count_ = 0, ema_step_count_ = 0;
  std::vector<ParameterSegment> host_segments_;
  DeviceArray<ParameterSegment> segments_;
  DeviceArray<float> momentum_, second_moment_, ema_;
  std::function<std::vector<LossScaler>()> wait_for_loss_scaler_;  // as the last step left it
};

}  // namespace nightjar
