#include "eval/report.hpp"

#include <algorithm>

namespace nightjar {
namespace {

constexpr std::size_t max_gallery_images = 12;
/// A prediction with a lower IoU is not associated with the ground-truth box.
constexpr float background_iou = .1F;

}  // namespace

ErrorAnalysisReport::DetectionError ErrorAnalysisReport::classify_false_positive(int image_index,
                                                                                 const GroundTruth& prediction,
                                                                                 float confidence) const {
  DetectionError error{.severity = confidence,
                       .image_index = image_index,
                       .prediction = prediction,
                       .confidence = confidence,
                       .kind = "background"};
  const std::vector<GroundTruth>& targets = dataset_.targets[image_index];
  // The first call that finds a target with an IoU above min_iou determines the kind.
  const auto try_kind = [&](std::string_view kind, bool same_class, float min_iou) {
    const auto get_iou = [&](const GroundTruth& target) {
      return (target.class_id == prediction.class_id) == same_class ? compute_iou(target.box, prediction.box) : 0;
    };
    const auto nearest = std::ranges::max_element(targets, {}, get_iou);
    if (error.ground_truth || nearest == targets.end() || get_iou(*nearest) <= min_iou) return;
    error.ground_truth = *nearest;
    error.kind = kind;
  };
  try_kind("duplicate", /*same_class=*/true, options_.iou_threshold);
  try_kind("class", /*same_class=*/false, options_.iou_threshold);
  try_kind("localization", /*same_class=*/true, background_iou);
  try_kind("class", /*same_class=*/false, background_iou);
  return error;
}

// Detections are matched by descending confidence to the unmatched target with the highest IoU: first to targets of the
// same class, and then to targets of any class.
void ErrorAnalysisReport::add_image(int image_index, const Detections& detections) {
  const auto insert_top_k = [](std::vector<DetectionError>& worst_errors, const DetectionError& error) {
    worst_errors.insert(
        std::ranges::upper_bound(worst_errors, error.severity, std::ranges::greater{}, &DetectionError::severity),
        error);
    worst_errors.resize(std::min(worst_errors.size(), max_gallery_images));
  };
  ++image_count_;
  for (const GroundTruth& target : dataset_.targets[image_index]) ++target_counts_[target.class_id];
  std::vector<GroundTruth> unmatched_targets = dataset_.targets[image_index];
  std::vector<ClassScore> scores = detections.scores;
  std::erase_if(scores, [&](const ClassScore& score) { return score.value <= options_.confidence_threshold; });
  std::ranges::stable_sort(scores, std::ranges::greater{}, &ClassScore::value);
  const auto add_false_negative = [&, predictions = scores](const GroundTruth& target) {
    DetectionError error{.severity = target.box.w * target.box.h, .image_index = image_index, .ground_truth = target};
    const auto get_iou = [&](const ClassScore& score) { return compute_iou(target.box, detections.get_box(score)); };
    if (const auto nearest = std::ranges::max_element(predictions, {}, get_iou);
        nearest != predictions.end() && get_iou(*nearest) >= background_iou) {
      error.prediction = GroundTruth{.box = detections.get_box(*nearest), .class_id = nearest->class_id};
      error.confidence = nearest->value;
    }
    insert_top_k(false_negatives_, error);
  };
  // The first pass removes the true positives from `scores`, so every score in the second pass is a false positive.
  // If it matches a target of another class, that target is also a false negative.
  for (const bool require_same_class : {true, false})
    std::erase_if(scores, [&](const ClassScore& score) {
      const auto get_iou = [&](const GroundTruth& target) {
        return !require_same_class || target.class_id == score.class_id
                   ? compute_iou(target.box, detections.get_box(score))
                   : 0;
      };
      const auto best_target = std::ranges::max_element(unmatched_targets, {}, get_iou);
      const bool is_matched = best_target != unmatched_targets.end() && get_iou(*best_target) > options_.iou_threshold;
      if (is_matched || !require_same_class)
        ++confusion_counts_[{is_matched ? best_target->class_id : background_class, score.class_id}];
      if (!require_same_class)
        insert_top_k(false_positives_,
                     classify_false_positive(
                         image_index, {.box = detections.get_box(score), .class_id = score.class_id}, score.value));
      if (is_matched && !require_same_class) add_false_negative(*best_target);
      if (is_matched) unmatched_targets.erase(best_target);
      return is_matched;
    });
  for (const GroundTruth& target : unmatched_targets) {
    ++confusion_counts_[{target.class_id, background_class}];
    add_false_negative(target);
  }
}

}  // namespace nightjar
