#pragma once

// Dynamic label assignment for the task-aligned loss. The candidates of a target are the predictions, in all heads,
// whose cell is near its center and whose anchor has a similar size. They are ranked by how well they currently predict
// it. Each prediction computes its own rank, so all can run in parallel.

#include "ops/heads/loss_params.hpp"

namespace nightjar {

/// What one prediction is trained toward. It is a constant in the loss: no gradient flows through it.
struct PredictionLabel {
  const GroundTruth* target = nullptr;  // null if only the objectness is trained
  float iou = 0;                        // of the predicted box and the target
  bool is_positive = false;             // whether the objectness target is 1
};

/// The candidate cells along one axis: the one that contains the target's center, and a neighbor if the center is near
/// it. A neighbor must be able to predict that center, which depends on scale_x_y.
struct CellRange {
  /// The distance to a neighbor is at most this fraction of the target's size. NMS would not remove the duplicates
  /// that neighbors predict for a target much smaller than a cell.
  static constexpr float max_relative_distance = .15F;

  int first, last;

  /// `center` and `size` are normalized.
  NIGHTJAR_HOST_DEVICE CellRange(float center, float size, int cell_count, float scale_x_y) {
    const auto grid_size = static_cast<float>(cell_count);
    const float max_distance = min(clamp((scale_x_y - 1) / 2, 0.F, .5F), max_relative_distance * size * grid_size);
    first = clamp(static_cast<int>(center * grid_size - max_distance), 0, cell_count - 1);
    last = clamp(static_cast<int>(center * grid_size + max_distance), 0, cell_count - 1);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool contains(int cell) const { return cell >= first && cell <= last; }
};

struct CandidateCells {
  CellRange columns, rows;

  NIGHTJAR_HOST_DEVICE CandidateCells(const HeadGeometry& head, const Box& target)
      : columns(target.x, target.w, head.grid_w, head.params.scale_x_y),
        rows(target.y, target.h, head.grid_h, head.params.scale_x_y) {}
};

/// The candidates of one target, in the image at `batch_index`.
class TargetCandidates {
 public:
  NIGHTJAR_HOST_DEVICE TargetCandidates(const YoloLossParams& loss, int batch_index, const GroundTruth& target)
      : loss_(loss), batch_index_(batch_index), target_(target) {
    float min_ratio = INFINITY;
    for (int head_index = 0; head_index < loss.head_count; ++head_index) {
      const HeadPredictions& head = loss.all_heads[head_index];
      for (int i = 0; i < head.mask_size; ++i)
        min_ratio = min(min_ratio, compute_anchor_ratio(head.geometry, head.anchors[head.mask[i]]));
    }
    max_anchor_ratio_ = max(rounding_margin * min_ratio, 4.F);
  }

  /// Whether the sides of `anchor` are within a factor of 4 of the target's, or no anchor is closer.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool accepts_anchor(const HeadGeometry& head, Anchor anchor) const {
    return compute_anchor_ratio(head, anchor) <= max_anchor_ratio_;
  }

  /// The task alignment metric of TOOD (Feng et al., 2021), score^0.5 * IoU^4. The offset of the IoU lets the score
  /// rank boxes that do not overlap the target.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float compute_alignment(const HeadGeometry& head, const float* raw,
                                                             float iou) const {
    const float score = head.to_probability(raw[head.params.get_objectness_index()]) *
                        head.to_probability(raw[head.params.get_first_class_index() + target_.class_id]);
    const float iou_squared = (iou + .01F) * (iou + .01F);
    return sqrtf(score) * iou_squared * iou_squared;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int count_better_candidates(float alignment) const {
    int count = 0;
    for (int head_index = 0; head_index < loss_.head_count; ++head_index) {
      const auto& [head, logits, anchors, mask, mask_size] = loss_.all_heads[head_index];
      const auto [columns, rows] = CandidateCells(head, target_.box);
      for (int i = 0; i < mask_size; ++i) {
        if (!accepts_anchor(head, anchors[mask[i]])) continue;
        for (int y = rows.first; y <= rows.last; ++y)
          for (int x = columns.first; x <= columns.last; ++x) {
            const float* raw = logits.at(batch_index_, y, x) + Index{i} * head.params.get_attribute_count();
            const float iou = compute_iou(head.decode_box(raw, x, y, anchors[mask[i]]), target_.box);
            count += compute_alignment(head, raw, iou) > rounding_margin * alignment ? 1 : 0;
          }
      }
    }
    return count;
  }

 private:
  /// Two evaluations of one expression can differ by a fused multiply-add.
  static constexpr float rounding_margin = 1.0001F;

  /// The largest factor by which a side of the target differs from that of `anchor`.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float compute_anchor_ratio(const HeadGeometry& head, Anchor anchor) const {
    const float w_ratio = target_.box.w * static_cast<float>(head.net_w) / anchor.w;
    const float h_ratio = target_.box.h * static_cast<float>(head.net_h) / anchor.h;
    return max(max(w_ratio, 1 / w_ratio), max(h_ratio, 1 / h_ratio));
  }

  const YoloLossParams& loss_;
  int batch_index_;
  const GroundTruth& target_;
  float max_anchor_ratio_;
};

/// The best candidates of a target are its positives. Twice as many learn its box and class, so that they can become
/// positives later.
constexpr int positives_per_target = 3;

/// A prediction that several targets select is assigned to the one with the highest IoU.
NIGHTJAR_HOST_DEVICE PredictionLabel assign_label(const YoloLossParams& loss, const PredictionRef& prediction) {
  const HeadGeometry& head = loss.head;
  const Anchor anchor = loss.anchors[loss.mask[prediction.anchor_index]];
  PredictionLabel label;
  for (const GroundTruth* target = prediction.targets_begin; target != prediction.targets_end; ++target) {
    const auto [columns, rows] = CandidateCells(head, target->box);
    if (!rows.contains(prediction.y) || !columns.contains(prediction.x)) continue;
    const TargetCandidates candidates(loss, prediction.batch_index, *target);
    const float iou = compute_iou(head.decode_box(prediction.raw, prediction.x, prediction.y, anchor), target->box);
    if (!candidates.accepts_anchor(head, anchor) || (label.target && iou <= label.iou)) continue;
    const int rank = candidates.count_better_candidates(candidates.compute_alignment(head, prediction.raw, iou));
    if (rank < 2 * positives_per_target)
      label = {.target = target, .iou = iou, .is_positive = rank < positives_per_target};
  }
  return label;
}

}  // namespace nightjar
