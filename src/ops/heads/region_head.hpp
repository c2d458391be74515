#pragma once

#include <span>
#include <vector>

#include "ops/heads/region_loss.hpp"

namespace nightjar {

/// [region], the head of YOLOv2. YoloHead documents the members.
struct RegionHead {
  static constexpr HeadTraits traits{.kind = HeadKind::region,
                                     .has_anchors_in_cells = true,
                                     .has_class_sigmoid = false,
                                     .reports_objectness = false,
                                     .objectness_prior = 0};

  template <class Emit>
  static void decode_scores(const HeadGeometry& head, const float* raw, float objectness, float /*threshold*/,
                            const Emit& emit) {
    const RegionClassProbabilities probabilities(head.params, raw);
    for (int class_id = 0; class_id < head.params.classes; ++class_id)
      emit(class_id, objectness * probabilities[class_id]);
  }

  static NIGHTJAR_HOST_DEVICE LossSums compute_loss(const YoloLossParams& loss, const PredictionRef& prediction,
                                                    float loss_scale) {
    return RegionPredictionLoss(loss, prediction).run(loss_scale);
  }

  static float compute_reported_loss(const YoloParams& /*params*/, const LossSums& sums) {
    return sums.get_grad_squares();
  }

  static bool has_sigmoid_output(const YoloParams& /*params*/) { return false; }

  /// Darknet's output is [cell, anchor, attribute], with only the objectness and the classes activated.
  static void finish_darknet_output(const YoloParams& params, Index cell_count, std::span<float> values) {
    const std::vector<float> chw_values(values.begin(), values.end());
    const Index channel_count = std::ssize(values) / cell_count;
    for (Index i = 0; i < std::ssize(values); ++i)
      values[i] = chw_values[i % channel_count * cell_count + i / channel_count];
    for (Index offset = 0; offset < std::ssize(values); offset += params.get_attribute_count()) {
      float* raw = &values[offset];
      raw[params.get_objectness_index()] = sigmoid(raw[params.get_objectness_index()]);
      const RegionClassProbabilities probabilities(params, raw);
      for (int i = 0; i < params.classes; ++i) raw[params.get_first_class_index() + i] = probabilities[i];
    }
  }
};

}  // namespace nightjar
