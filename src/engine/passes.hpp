#pragma once

// The passes over an ExecutionPlan, in the order in which they run. Each is defined in its own *_pass.cpp. The first
// six rewrite the forward ops, before any backward op is added; the last two schedule the complete plan.

#include <set>

#include "engine/execution_plan.hpp"
#include "model/calibration.hpp"

namespace nightjar {

/// Promotes to FP32 the outputs of the last layer, of each loss layer and the layer before it, and of `fp32_layers`.
void select_dtypes(ExecutionPlan& plan, const Graph& graph, const std::set<int>& fp32_layers = {});

/// Moves a shortcut's addition into the epilogue of the preceding convolution, if nothing else reads that convolution's
/// output. That output becomes a view of the sum, so the two also share a gradient.
void fuse_residuals(ExecutionPlan& plan, const Graph& graph);

/// Replaces a depthwise convolution and the 1x1 convolutions in the adjacent layers with one InvertedResidual op, if
/// nothing else reads the tensors between them. Does nothing if the backend has no fused kernel.
void fuse_inverted_residual_blocks(ExecutionPlan& plan);

/// Replaces a convolution and the next convolution or max pooling with one LayerPair op, if nothing else reads the
/// tensor between them and the backend selects the pair. INT8 plans omit this pass.
void fuse_layer_pairs(ExecutionPlan& plan);

/// Removes each Cast between equal dtypes, and each ConcatCopy whose input can be produced directly in the result
/// (in-place concatenation), by making one operand a view of the other.
void eliminate_copies(ExecutionPlan& plan);

/// Makes the convolutions that `calibration` selects run in INT8. A tensor becomes u8 if only they, pooling, upsampling
/// and concatenation access it. Any other input of theirs gets a Quantize op.
void quantize_to_int8(ExecutionPlan& plan, const Graph& graph, const Calibration& calibration);

/// Moves weight gradients to the side stream. The main stream waits for each after PlanOptions::side_stream_join_delay
/// ops, or earlier if an op writes one of its operands.
void assign_streams(ExecutionPlan& plan);

/// Assigns offsets such that buffers share memory only if their lifetimes are disjoint. Returns the total size in
/// bytes.
std::size_t plan_memory(ExecutionPlan& plan);

}  // namespace nightjar
