#include "engine/passes.hpp"

namespace nightjar {

void select_dtypes(ExecutionPlan& plan, const Graph& graph, const std::set<int>& fp32_layers) {
  const auto needs_fp32 = [&](int layer) {
    return fp32_layers.contains(layer) || layer + 1 == graph.size() || graph.layers[layer + 1].is_loss() ||
           (layer != network_input && graph.layers[layer].is_loss());
  };
  for (PlannedBuffer& buffer : plan.get_buffers())
    if (buffer.is_input && needs_fp32(network_input)) buffer.dtype = DataType::f32;
  for (const PlannedOp& op : plan.get_ops()) {
    if (!needs_fp32(op.layer)) continue;
    for (const plan_ops::Operand& operand : op.get_operands())
      if (PlannedBuffer& buffer = plan.get_buffer(operand.ref); operand.is_written() && buffer.layer)
        buffer.dtype = DataType::f32;
  }
}

}  // namespace nightjar
