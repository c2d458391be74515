#pragma once

#include <vector>

#include "engine/training_network.hpp"
#include "train/optimizer.hpp"

namespace nightjar {

/// Trains on random images and boxes from a fixed seed, so the data is identical on every backend.
class SyntheticTrainer {
 public:
  SyntheticTrainer(const Graph& graph, std::span<const float> parameters, std::unique_ptr<Backend> backend,
                   int batch_size);

  /// Runs forward, backward and an optimizer step, and returns the loss. Like the real training loop, it uploads the
  /// next batch before it waits for the loss.
  float run_step(float learning_rate);
  TrainingNetwork& get_network() { return network_; }

 private:
  void upload_batch();

  TrainingNetwork network_;
  Optimizer optimizer_;
  int iteration_ = 0;
  std::vector<std::vector<std::uint8_t>> images_;
  std::vector<std::vector<GroundTruth>> targets_;
  std::vector<std::vector<ClassTarget>> class_targets_;
};

/// A small detector that contains each of the common layer types.
Graph make_synthetic_graph();

/// The difference between training on a backend and training on the reference backend.
struct TrainingDeviation {
  double loss_error = 0;    // maximum relative error over all steps
  double weight_error = 0;  // L2 error of the final weights / L2 norm of their total update

  [[nodiscard]] bool is_within_tolerance(DataType dtype) const;
};

TrainingDeviation measure_training_deviation(std::unique_ptr<Backend> backend, int step_count);

}  // namespace nightjar
