#pragma once

#include <set>
#include <vector>

#include "engine/execution_plan.hpp"
#include "model/calibration.hpp"

namespace nightjar {

struct InferenceOptions {
  /// If set, the network runs in INT8.
  std::optional<Calibration> calibration;
  /// Whether the output of every layer stays readable after a forward pass. This prevents fusion and memory reuse.
  bool keeps_layer_outputs = false;
  /// The layers that store their outputs in FP32, because they overflowed FP16.
  std::set<int> fp32_layers;
};

/// The ops of inference, after all passes.
struct InferencePlan {
  ExecutionPlan execution;
  int forward_op_count = 0;  // later ops activate the last head, for Network::read_output()
  std::size_t activation_bytes = 0;
  TensorRef input, output;
  std::vector<TensorRef> head_logits;    // indexed by layer
  std::vector<TensorRef> layer_outputs;  // indexed by layer; only with InferenceOptions::keeps_layer_outputs

  /// Every convolution, including those in fused blocks, in layer order. The plan can run once each has its kernel.
  std::vector<plan_ops::FoldedConv*> list_convs();
  /// Whether an output is the input tensor or a view of it, so that writing the input also changes that output.
  [[nodiscard]] bool has_output_aliasing_input() const;
};

/// `layer_parameters` has one entry per layer, which is empty for a convolution.
InferencePlan build_inference_plan(const Graph& graph, const Backend& backend, int batch_size,
                                   std::span<const DeviceArray<float>> layer_parameters,
                                   const InferenceOptions& options);

/// A plan without parameters, which can be inspected but cannot run.
InferencePlan build_unbound_inference_plan(const Graph& graph, const Backend& backend, int batch_size,
                                           const InferenceOptions& options = {});

}  // namespace nightjar
