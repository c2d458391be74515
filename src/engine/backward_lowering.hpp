#pragma once

#include "engine/lowering.hpp"
#include "engine/training_plan.hpp"

namespace nightjar {

/// Appends the backward ops to `plan`, whose forward ops came from `lowering` and have been through eliminate_copies().
/// `grad_output` is the gradient of the last layer's output, or empty if that layer is a loss.
void append_backward_ops(const Graph& graph, const TrainingBindings& bindings, Lowering& lowering,
                         TensorRef grad_output, ExecutionPlan& plan);

}  // namespace nightjar
