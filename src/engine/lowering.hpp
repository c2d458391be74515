#pragma once

#include <vector>

#include "backend/backend.hpp"
#include "engine/execution_plan.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// Lowers layers to unfused forward ops of an ExecutionPlan. Shared by inference and training.
class Lowering {
 public:
  /// Adds the network's input to `plan`. Layer outputs have `dtype` until select_dtypes() promotes them.
  Lowering(const Graph& graph, DataType dtype, ExecutionPlan& plan);

  /// `layer` may be network_input.
  [[nodiscard]] TensorRef get_output(int layer) const { return outputs_[layer + 1]; }
  [[nodiscard]] TensorRef get_input(int layer, int input_index = 0) const {
    return get_output(graph_.layers[layer].inputs[input_index]);
  }
  void set_output(int layer, TensorRef ref) { outputs_[layer + 1] = ref; }
  /// Adds a new tensor to the plan, and makes it the output of `layer`.
  TensorRef create_output(int layer);

  void lower_route(int layer, const Route& route);
  /// output = activation(sum of the inputs of `layer`).
  void emit_input_sum(int layer, Activation activation, TensorRef output);
  void lower_max_pool(int layer, const MaxPool& pool);
  void lower_upsample(int layer, const Upsample& upsample);
  /// Returns the head's logits, cast to FP32.
  TensorRef lower_head(int layer);

 private:
  const Graph& graph_;
  DataType dtype_;
  ExecutionPlan& plan_;
  std::vector<TensorRef> outputs_;
};

/// The maximum workspace size of the graph's convolutions.
std::size_t get_max_workspace_bytes(const Graph& graph, const Backend& backend);

}  // namespace nightjar
