#include "eval/evaluate.hpp"

#include <algorithm>

#include "eval/coco_evaluation.hpp"

namespace nightjar {
namespace {

/// Applies the score threshold and the NMS of `options` to detections that have had neither.
Detections filter_detections(Detections detections, const Graph& graph, const DetectOptions& options) {
  std::erase_if(detections.scores, [&](const ClassScore& score) { return score.value <= options.score_threshold; });
  apply_nms(detections, make_nms_params(graph, options));
  return detections;
}

void match_coco_result(const Detections& detections, std::span<const GroundTruth> targets, const ImageView& image,
                       std::vector<CocoOutcome>& outcomes) {
  std::vector<CocoBox> target_boxes;
  for (const auto& [box, class_id] : targets)
    target_boxes.push_back(to_coco_box(box, image, /*image_index=*/0, class_id));
  std::vector<CocoBox> detected_boxes;
  for (const ClassScore& score : detections.scores)
    detected_boxes.emplace_back(to_coco_box(detections.get_box(score), image, /*image_index=*/0, score.class_id))
        .score = score.value;
  match_coco_image(std::move(target_boxes), std::move(detected_boxes), outcomes);
}

}  // namespace

ImageSource make_evaluation_source(std::span<const Path> image_paths, int thread_count, LogCallback on_skipped) {
  return make_file_source(image_paths, thread_count, [warn = std::move(on_skipped)](std::string_view message) {
    warn(format_text("{}; the image is excluded from evaluation", message));
  });
}

MeanApAccumulator evaluate_detector(Network& network, const ImageSource& source, const ValidationSet& validation,
                                    int first_index, const EvalOptions& options,
                                    const DetectionsCallback& on_image_done, std::vector<CocoOutcome>* coco_outcomes) {
  const DetectOptions darknet_map_options =
      options.overrides.apply_to({.score_threshold = .005F, .nms_threshold = .45F});
  const Graph& graph = network.get_graph();
  // Both metrics filter these detections. Merging tiles needs NMS, so it then has the higher of their thresholds.
  DetectOptions shared_options = evaluation_detect_options;
  if (!graph.uses_tiles()) shared_options.nms_threshold = 1;
  const Dataset& dataset = validation.dataset;
  MeanApAccumulator accumulator(graph.get_last_head().params.classes, options);
  const auto add_result = [&](DetectionResult result) {
    const int i = first_index + static_cast<int>(result.image_index);
    if (coco_outcomes) {
      match_coco_result(filter_detections(result.prediction, graph, evaluation_detect_options), dataset.targets[i],
                        result.image.get_view(), *coco_outcomes);
      result.prediction = filter_detections(std::move(result.prediction), graph, darknet_map_options);
    }
    accumulator.add_image(
        result.prediction, dataset.targets[i],
        validation.difficult.size() > 0 ? validation.difficult.targets[i] : std::span<const GroundTruth>());
    on_image_done(i, result.prediction);
  };
  detect_images(network, source, coco_outcomes ? shared_options : darknet_map_options, add_result);
  return accumulator;
}

AccuracyAccumulator evaluate_classifier(Network& network, const ImageSource& source, const Dataset& dataset,
                                        int first_index, int top_k,
                                        const std::function<void(const AccuracyCounts&)>& on_image_done) {
  AccuracyAccumulator accumulator(network.get_graph().get_class_count(), top_k);
  const auto add_result = [&](const ClassificationResult& result) {
    accumulator.add_image(result.prediction, dataset.class_ids[first_index + result.image_index]);
    on_image_done(accumulator.get_metrics().total);
  };
  classify_images(network, source, add_result);
  return accumulator;
}

int get_top_k(DataFile& data_file, int class_count) {
  return std::min(data_file.get_entries().get_int("top", /*default_value=*/1, /*min_value=*/1), class_count);
}

}  // namespace nightjar
