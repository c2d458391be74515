#include "engine/passes.hpp"

namespace nightjar {
namespace {

/// In inference, a Dropout layer has no op, so it does not separate a convolution from a shortcut.
bool has_only_dropout_between(const Graph& graph, int first_layer, int last_layer) {
  for (int layer = first_layer + 1; layer < last_layer; ++layer)
    if (!graph.layers[layer].as<Dropout>()) return false;
  return true;
}

/// Makes `conv`, whose output is `sum.a`, add `sum.b` and write `sum.output`.
template <class ConvOp>
void move_sum_into_conv(ExecutionPlan& plan, const plan_ops::AddActivate& sum, ConvOp& conv) {
  PlannedBuffer& conv_buffer = plan.get_buffer(conv.output);
  if (conv_buffer.dtype == DataType::f32) plan.get_buffer(sum.output).dtype = DataType::f32;  // keeps a promotion
  conv_buffer.parent = sum.output;
  conv.residual = sum.b;
  conv.output = sum.output;
}

/// Returns false unless `producer` is a convolution that writes `sum.a`, and whose epilogue supports `sum.activation`.
bool try_fuse_sum(ExecutionPlan& plan, const plan_ops::AddActivate& sum, plan_ops::Op& producer) {
  if (auto* conv = std::get_if<plan_ops::FoldedConv>(&producer); conv && conv->output == sum.a && !conv->residual) {
    conv->epilogue.post_activation = sum.activation;
    move_sum_into_conv(plan, sum, *conv);
    return true;
  }
  if (auto* conv = std::get_if<plan_ops::ConvBatchNorm>(&producer);
      conv && conv->output == sum.a && !conv->residual && sum.activation == Activation::linear) {
    move_sum_into_conv(plan, sum, *conv);
    return true;
  }
  return false;
}

}  // namespace

void fuse_residuals(ExecutionPlan& plan, const Graph& graph) {
  const std::vector<int> reader_counts = plan.count_readers();
  std::vector<PlannedOp> result;
  for (PlannedOp& op : plan.get_ops()) {
    const auto* sum = op.as<plan_ops::AddActivate>();
    const bool is_candidate = sum && sum->a && sum->b && reader_counts[sum->a.buffer_index] == 1 &&
                              plan.get_buffer(sum->output).layer && !result.empty() &&
                              has_only_dropout_between(graph, result.back().layer, op.layer);
    if (!is_candidate || !try_fuse_sum(plan, *sum, result.back().op)) result.push_back(std::move(op));
  }
  plan.get_ops() = std::move(result);
}

}  // namespace nightjar
