#pragma once

#include "engine/gradient_tracker.hpp"
#include "engine/lowering.hpp"

namespace nightjar {

/// Lowers the parameter-free layers that are implemented with generic_ops.
class GenericLayerLowering {
 public:
  /// `seed` is DropoutMask::seed. It is null in inference, which disables random sampling.
  GenericLayerLowering(const Graph& graph, ExecutionPlan& plan, Lowering& lowering, const std::uint32_t* seed = nullptr)
      : graph_(graph), plan_(plan), lowering_(lowering), seed_(seed) {}

  void lower_forward(int layer_index);
  /// Emits the ops that accumulate the gradient of the layer's input `input_index`.
  void lower_backward(int layer_index, int input_index, GradientTracker& gradients);

 private:
  void emit_op(int layer_index, const plan_ops::Generic& op) { plan_.add_op(layer_index, op); }
  /// The op that implements the forward or backward pass of a single-input layer.
  [[nodiscard]] generic_ops::Op make_unary_op(int layer_index, bool is_backward) const;
  /// Emits a generic_ops::ReduceSum. A reduction over both H and W sums each row first, for more parallelism.
  void emit_reduce_sum(int layer_index, float scale, TensorRef a, TensorRef b, TensorRef output, WriteMode write_mode);

  const Graph& graph_;
  ExecutionPlan& plan_;
  Lowering& lowering_;
  const std::uint32_t* seed_;
};

/// Batch norm that uses the layer's running statistics. `parameters` points to the layer's biases.
BatchNormParams make_frozen_batch_norm(const ParameterOffsets& offsets, float* parameters);

}  // namespace nightjar
