#pragma once

#include <vector>

#include "backend/backend.hpp"
#include "engine/execution_plan.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// The device memory, other than activations, that a TrainingPlan's ops access. It is independent of the input size.
struct TrainingBindings {
  float* parameters = nullptr;
  float* grads = nullptr;
  const std::uint32_t* seed = nullptr;  // see DropoutMask::seed
  float batch_norm_momentum = 0;
  /// For each layer, the buffer for BatchNormParams::batch_statistics; null if the layer has no batch norm.
  std::vector<float*> batch_statistics;
  /// For each detection head, the loss parameters with the head geometry unset.
  std::vector<YoloLossParams> head_losses;
  /// The parameters common to all classifier losses. Only the pointers are set.
  generic_ops::ClassificationLoss classifier_loss;
  LossSums* loss_sums = nullptr;  // [loss layer, image]

  [[nodiscard]] float* get_parameter(Index offset) const { return parameters ? parameters + offset : nullptr; }
  [[nodiscard]] float* get_grad(Index offset) const { return grads ? grads + offset : nullptr; }
};

/// The forward and backward ops of one micro-batch at one input size, after all passes.
struct TrainingPlan {
  ExecutionPlan execution;
  int forward_op_count = 0;  // includes the ops that compute the heads' gradients
  std::size_t activation_bytes = 0;
  TensorRef input, output;
  /// The gradient of `output`, which the caller writes. Empty if the last layer is a loss.
  TensorRef grad_output;
};

TrainingPlan build_training_plan(const Graph& graph, const Backend& backend, const TrainingBindings& bindings,
                                 int batch_size);

/// A plan whose bindings are null, which can be inspected but cannot run.
TrainingPlan build_unbound_training_plan(const Graph& graph, const Backend& backend, int batch_size);

}  // namespace nightjar
