#include "engine/passes.hpp"

namespace nightjar {
namespace {

/// Makes `view` a view of `storage`. Returns false if `view` is not a whole root buffer, is an input of the plan, or
/// has a different dtype.
bool try_make_view(ExecutionPlan& plan, TensorRef view, TensorRef storage) {
  PlannedBuffer& buffer = plan.get_buffer(view);
  if (buffer.parent || buffer.is_input || view.channel_count != buffer.shape.c ||
      buffer.dtype != plan.get_buffer(storage).dtype)
    return false;
  buffer.parent = storage;
  return true;
}

bool try_eliminate_copy(ExecutionPlan& plan, const PlannedOp& op) {
  if (const auto* copy = op.as<plan_ops::ConcatCopy>()) return try_make_view(plan, copy->input, copy->output);
  if (const auto* cast = op.as<plan_ops::Cast>()) return try_make_view(plan, cast->output, cast->input);
  return false;
}

}  // namespace

void eliminate_copies(ExecutionPlan& plan) {
  std::vector<PlannedOp> result;
  for (PlannedOp& op : plan.get_ops())
    if (!try_eliminate_copy(plan, op)) result.push_back(std::move(op));
  plan.get_ops() = std::move(result);
}

}  // namespace nightjar
