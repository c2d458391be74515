#include "engine/passes.hpp"

namespace nightjar {
namespace {

bool is_pointwise_conv(const plan_ops::FoldedConv& conv) {
  return conv.geometry.is_pointwise() && conv.geometry.groups == 1;
}

bool is_depthwise_conv(const plan_ops::FoldedConv& conv) {
  return conv.geometry.is_depthwise(conv.input.channel_count, conv.output.channel_count);
}

/// Returns the longest block at the start of `ops`. It has fewer than two convolutions if there is nothing to fuse.
plan_ops::InvertedResidual match_block(std::span<const PlannedOp> ops, std::span<const int> reader_counts) {
  plan_ops::InvertedResidual block;
  const auto try_append = [&](bool (*has_expected_geometry)(const plan_ops::FoldedConv&)) {
    const auto* conv = block.convs.size() < ops.size() ? ops[block.convs.size()].as<plan_ops::FoldedConv>() : nullptr;
    if (!conv || !has_expected_geometry(*conv)) return false;
    if (!block.convs.empty()) {
      const plan_ops::FoldedConv& previous = block.convs.back();
      if (conv->layer != previous.layer + 1 || conv->input != previous.output ||
          reader_counts[previous.output.buffer_index] != 1)
        return false;
    }
    block.convs.push_back(*conv);
    return true;
  };
  block.depthwise_index = try_append(is_pointwise_conv) ? 1 : 0;
  if (try_append(is_depthwise_conv)) try_append(is_pointwise_conv);
  return block;
}

}  // namespace

void fuse_inverted_residual_blocks(ExecutionPlan& plan) {
  if (!plan.get_options().run_fused_block) return;
  const std::vector<int> reader_counts = plan.count_readers();
  std::vector<PlannedOp> result;
  for (std::span<const PlannedOp> remaining = plan.get_ops(); !remaining.empty();) {
    const plan_ops::InvertedResidual block = match_block(remaining, reader_counts);
    const bool is_fused = block.convs.size() > 1;
    result.push_back(is_fused ? PlannedOp{.layer = remaining.front().layer, .op = block} : remaining.front());
    remaining = remaining.subspan(is_fused ? block.convs.size() : 1);
  }
  plan.get_ops() = std::move(result);
}

}  // namespace nightjar
