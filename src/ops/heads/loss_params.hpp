#pragma once

#include "ops/heads/head_geometry.hpp"
#include "ops/optimizer_math.hpp"
#include "ops/tensor.hpp"

namespace nightjar {

/// The sums from which the logged loss is computed.
struct LossSums {
  float match_count = 0;                                    // matched (target, prediction) pairs
  float iou_sum = 0;                                        // over the matches
  float iou_loss_sum = 0;                                   // 1 - IoU or 1 - GIoU, over the matches
  float box_grad_squares = 0;                               // sum of squared box gradients
  float score_grad_squares = 0;                             // sum of squared objectness and class gradients
  float box_loss = 0, objectness_loss = 0, class_loss = 0;  // the terms of the task-aligned loss

  [[nodiscard]] float get_grad_squares() const { return box_grad_squares + score_grad_squares; }

  NIGHTJAR_HOST_DEVICE LossSums& operator+=(const LossSums& other) {
    match_count += other.match_count;
    iou_sum += other.iou_sum;
    iou_loss_sum += other.iou_loss_sum;
    box_grad_squares += other.box_grad_squares;
    score_grad_squares += other.score_grad_squares;
    box_loss += other.box_loss;
    objectness_loss += other.objectness_loss;
    class_loss += other.class_loss;
    return *this;
  }
};

/// The predictions of one detection head for one micro-batch. Pointers are to device memory.
struct HeadPredictions {
  HeadGeometry geometry;
  FloatTensor logits;  // [N, H, W, mask_size x attributes]
  const Anchor* anchors = nullptr;
  const int* mask = nullptr;
  int mask_size = 0;
};

/// The loss inputs of one detection head for one micro-batch. Pointers are to device memory.
struct YoloLossParams {
  HeadGeometry head;
  const Anchor* anchors = nullptr;
  int anchor_count = 0;
  const int* mask = nullptr;
  int mask_size = 0;
  const float* class_weights = nullptr;     // may be null
  const GroundTruth* targets = nullptr;     // concatenated over the batch
  const int* target_offsets = nullptr;      // image i has targets [offsets[i], offsets[i + 1])
  const LossScaler* loss_scaler = nullptr;  // may be null
  /// While *iteration < warmup_iterations, [region] regresses unmatched boxes toward their anchors.
  const std::uint32_t* iteration = nullptr;
  std::uint32_t warmup_iterations = 0;
  /// For the task-aligned loss, whose label assignment compares the predictions of all heads, including this one.
  static constexpr int max_head_count = 6;
  HeadPredictions all_heads[max_head_count];
  int head_count = 0;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE Box get_anchor_box(int global_anchor_index) const {
    return {.w = anchors[global_anchor_index].w / static_cast<float>(head.net_w),
            .h = anchors[global_anchor_index].h / static_cast<float>(head.net_h)};
  }

  /// Whether the reference point of `target` (its center, or the corner set by yolo_point) is in grid cell (x, y).
  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool is_in_cell(const Box& target, int x, int y) const {
    const auto get_cell_index = [&](float center, float size, int cell_count) {
      return clamp(static_cast<int>((center - head.params.point_to_center * size) * static_cast<float>(cell_count)), 0,
                   cell_count - 1);
    };
    return get_cell_index(target.x, target.w, head.grid_w) == x && get_cell_index(target.y, target.h, head.grid_h) == y;
  }
};

/// One prediction of one image, as a head's loss sees it. `anchor_index` indexes the head's mask.
struct PredictionRef {
  const float* raw = nullptr;  // its attributes
  float* grad = nullptr;       // their gradients, which are zero before the loss runs
  const GroundTruth *targets_begin = nullptr, *targets_end = nullptr;
  int batch_index = 0, x = 0, y = 0, anchor_index = 0;
};

}  // namespace nightjar
