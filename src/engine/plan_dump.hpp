#pragma once

#include <string>

#include "engine/execution_plan.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// A table with one row per op: its index, cfg layer number, stream, name, and `inputs -> outputs`. An operand is
/// `name=dtype[N,H,W,C]@offset`, where `offset` is that of its first element in the activation memory, in bytes. An
/// operand that is updated in place is on both sides.
std::string format_plan(const ExecutionPlan& plan, const Graph& graph);

}  // namespace nightjar
