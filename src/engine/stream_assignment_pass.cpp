#include <algorithm>
#include <limits>

#include "engine/passes.hpp"

namespace nightjar {

void assign_streams(ExecutionPlan& plan) {
  constexpr int no_op = std::numeric_limits<int>::max();
  std::vector<int> next_writers(plan.get_buffers().size(), no_op);  // the index of an op, for each root buffer
  const auto get_next_writer = [&](TensorRef ref) -> int& {
    return next_writers[plan.resolve_to_root(ref).buffer_index];
  };
  // The op after which the main stream waits. It never increases, because side-stream ops are joined in order.
  int join_index = no_op;
  for (int op_index = plan.get_op_count() - 1; op_index >= 0; --op_index) {
    PlannedOp& op = plan.get_ops()[op_index];
    const plan_ops::Operands operands = op.get_operands();
    if (op.as<plan_ops::ConvWgrad>()) {
      join_index = std::min(join_index, op_index + plan.get_options().side_stream_join_delay);
      for (const plan_ops::Operand& operand : operands)
        join_index = std::min(join_index, get_next_writer(operand.ref) - 1);
      op.stream = PlannedOp::Stream::side;
      op.join_delay = join_index - op_index;
    }
    for (const plan_ops::Operand& operand : operands)
      if (operand.is_written()) get_next_writer(operand.ref) = op_index;
  }
}

}  // namespace nightjar
