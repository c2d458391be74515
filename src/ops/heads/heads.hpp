#pragma once

// Each kind of detection head is a struct that defines its layout, bias prior, decoder and loss. This is the only file
// that dispatches on the kind.

#include "ops/heads/gaussian_head.hpp"
#include "ops/heads/region_head.hpp"
#include "ops/heads/yolo_head.hpp"
#include "ops/tensor.hpp"

namespace nightjar {

/// Returns visitor(head), where the type of `head` is the struct of the kind that `params` describes.
template <class Visitor>
NIGHTJAR_HOST_DEVICE auto visit_head(const YoloParams& params, const Visitor& visitor) {
  switch (params.traits.kind) {
    case HeadKind::yolo: break;
    case HeadKind::gaussian: return visitor(GaussianHead{});
    case HeadKind::region: return visitor(RegionHead{});
  }
  return visitor(YoloHead{});
}

/// Writes the gradients of one prediction, multiplied by `loss_scale`. They must be zero on entry. `input` and
/// `grad_input` are [N, H, W, anchors x attributes].
NIGHTJAR_HOST_DEVICE LossSums compute_prediction_loss(const YoloLossParams& loss, const FloatTensor& input,
                                                      const FloatTensor& grad_input, int batch_index, int y, int x,
                                                      int anchor_index, float loss_scale) {
  const Index first_channel = Index{anchor_index} * loss.head.params.get_attribute_count();
  const PredictionRef prediction{.raw = input.at(batch_index, y, x) + first_channel,
                                 .grad = grad_input.at(batch_index, y, x) + first_channel,
                                 .targets_begin = loss.targets + loss.target_offsets[batch_index],
                                 .targets_end = loss.targets + loss.target_offsets[batch_index + 1],
                                 .batch_index = batch_index,
                                 .x = x,
                                 .y = y,
                                 .anchor_index = anchor_index};
  return visit_head(loss.head.params,
                    [&](auto head) { return decltype(head)::compute_loss(loss, prediction, loss_scale); });
}

}  // namespace nightjar
