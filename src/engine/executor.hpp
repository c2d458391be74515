#pragma once

#include "engine/execution_plan.hpp"

namespace nightjar {

/// Makes the backend calls of the ops in [first_op, end_op), and joins every side-stream op among them.
/// `candidate_threshold` is that of ExecutionPlan::run().
void enqueue_plan_ops(const ExecutionPlan& plan, Backend& backend, int first_op, int end_op, float candidate_threshold);

}  // namespace nightjar
