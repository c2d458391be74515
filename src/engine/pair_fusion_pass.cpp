#include "engine/passes.hpp"

namespace nightjar {
namespace {

std::optional<plan_ops::LayerPair> match_pair(const PlannedOp& first_op, const PlannedOp& second_op) {
  const auto* first = first_op.as<plan_ops::FoldedConv>();
  if (!first || first->residual) return std::nullopt;
  if (const auto* conv = second_op.as<plan_ops::FoldedConv>(); conv && conv->input == first->output)
    return plan_ops::LayerPair{.first = *first, .second = *conv};
  if (const auto* pool = second_op.as<plan_ops::MaxPoolForward>(); pool && pool->input == first->output)
    return plan_ops::LayerPair{.first = *first, .second = *pool};
  return std::nullopt;
}

LayerPairGeometry get_pair_geometry(const ExecutionPlan& plan, const plan_ops::LayerPair& pair) {
  const auto* conv = std::get_if<plan_ops::FoldedConv>(&pair.second);
  return {
      .first = pair.first.geometry,
      .second = conv ? conv->geometry : ConvGeometry{.window = std::get<plan_ops::MaxPoolForward>(pair.second).window},
      .is_second_pooling = conv == nullptr,
      .input_channels = pair.first.input.channel_count,
      .intermediate = plan.get_buffer(pair.first.output).shape,
      .output_channels = pair.get_operands().back().ref.channel_count};
}

}  // namespace

void fuse_layer_pairs(ExecutionPlan& plan) {
  const auto& should_fuse_pair = plan.get_options().should_fuse_pair;
  if (!should_fuse_pair) return;
  const std::vector<int> reader_counts = plan.count_readers();
  std::vector<PlannedOp> result;
  for (const PlannedOp& op : plan.get_ops()) {
    const auto pair = result.empty() ? std::nullopt : match_pair(result.back(), op);
    if (pair && reader_counts[pair->first.output.buffer_index] == 1 &&
        should_fuse_pair(get_pair_geometry(plan, *pair))) {
      result.back().op = *pair;
    } else {
      result.push_back(op);
    }
  }
  plan.get_ops() = std::move(result);
}

}  // namespace nightjar
