#include "engine/plan_dump.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"

namespace nightjar {
namespace {

struct OpNameVisitor {
  template <class Kind>
  std::string_view operator()(const Kind& /*op*/) const {
    return Kind::name;
  }

  std::string_view operator()(const plan_ops::Generic& op) const { return std::visit(*this, op.op); }
  std::string_view operator()(const generic_ops::Multiply& /*op*/) const { return "multiply"; }
  std::string_view operator()(const generic_ops::ReduceSum& /*op*/) const { return "reduce_sum"; }
  std::string_view operator()(const generic_ops::ActivationOp& /*op*/) const { return "activation"; }
  std::string_view operator()(const generic_ops::ChannelNormalize& /*op*/) const { return "channel_normalize"; }
  std::string_view operator()(const generic_ops::FixedFilter2d& /*op*/) const { return "fixed_filter"; }
  std::string_view operator()(const generic_ops::ChannelMax& /*op*/) const { return "channel_max"; }
  std::string_view operator()(const generic_ops::SpaceToDepth& /*op*/) const { return "space_to_depth"; }
  std::string_view operator()(const generic_ops::CropOp& /*op*/) const { return "crop"; }
  std::string_view operator()(const generic_ops::DropBlockOp& /*op*/) const { return "drop_block"; }
  std::string_view operator()(const generic_ops::SoftmaxOp& /*op*/) const { return "softmax"; }
  std::string_view operator()(const generic_ops::ClassificationLoss& /*op*/) const {
    return "classifier_loss_backward";
  }
};

std::string_view format_operand_dtype(DataType dtype) {
  switch (dtype) {
    case DataType::f32: return "f32";
    case DataType::f16: return "f16";
    case DataType::u8: return "u8";
  }
  std::unreachable();
}

std::string format_operand(const ExecutionPlan& plan, const plan_ops::Operand& operand) {
  const Tensor tensor = plan.get_tensor(operand.ref);
  const TensorRef root = plan.resolve_to_root(operand.ref);
  const std::size_t offset = plan.get_buffer(root).offset + root.first_channel * get_dtype_size(tensor.dtype);
  return format_text("{}={}[{},{},{},{}]@{}", operand.name, format_operand_dtype(tensor.dtype), tensor.n, tensor.h,
                     tensor.w, tensor.c, offset);
}

std::string format_operands(const ExecutionPlan& plan, const PlannedOp& op) {
  std::string inputs;
  std::string outputs;
  for (const plan_ops::Operand& operand : op.get_operands()) {
    if (operand.is_read()) inputs += format_operand(plan, operand) + " ";
    if (operand.is_written()) outputs += " " + format_operand(plan, operand);
  }
  return inputs + "->" + outputs;
}

}  // namespace

std::string format_plan(const ExecutionPlan& plan, const Graph& graph) {
  constexpr std::string_view row_format = "{:>5} {:>5}  {:<6}  {:<19}  {}{}\n";
  std::string table = format_text(row_format, "op", "layer", "stream", "name", "inputs -> outputs", "");
  for (int op_index = 0; op_index < plan.get_op_count(); ++op_index) {
    const PlannedOp& op = plan.get_ops()[op_index];
    const bool is_side = op.stream == PlannedOp::Stream::side;
    const int join_index = std::min(op_index + op.join_delay, plan.get_op_count() - 1);
    table += format_text(row_format, op_index, graph.layers[op.layer].section_index, is_side ? "side" : "main",
                         std::visit(OpNameVisitor{}, op.op), format_operands(plan, op),
                         is_side ? format_text(" (joined after op {})", join_index) : "");
  }
  return table;
}

}  // namespace nightjar
