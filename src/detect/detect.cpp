#include "detect/detect.hpp"

#include <algorithm>
#include <ranges>

#include "detect/predictor.hpp"
#include "detect/tiled_detection.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {
namespace {

/// Converts `box` from normalized network-input coordinates to normalized image coordinates. As in Darknet, the padding
/// is not rounded down here, although the image was placed at an integer offset.
Box remove_letterbox(Box box, Shape input_shape, const Rect& content_rect) {
  const float x_scale = static_cast<float>(input_shape.w) / static_cast<float>(content_rect.w);
  const float y_scale = static_cast<float>(input_shape.h) / static_cast<float>(content_rect.h);
  return {.x = box.x * x_scale - (x_scale - 1) / 2,
          .y = box.y * y_scale - (y_scale - 1) / 2,
          .w = box.w * x_scale,
          .h = box.h * y_scale};
}

/// Appends the class scores above `score_threshold`, for the candidate that the caller appends next.
void append_class_scores(const HeadGeometry& head, const float* prediction, float objectness, float score_threshold,
                         Detections& detections) {
  const auto append_score = [&](int class_id, float score) {
    if (score > score_threshold)
      detections.scores.push_back(
          {.candidate_index = static_cast<int>(detections.candidates.size()), .class_id = class_id, .value = score});
  };
  visit_head(head.params, [&]<class Head>(Head /*head*/) {
    Head::decode_scores(head, prediction, objectness, score_threshold, append_score);
  });
}

}  // namespace

Rect compute_content_rect(Shape input_shape, int w, int h, bool use_letterbox) {
  Rect content_rect{.w = input_shape.w, .h = input_shape.h};
  if (!use_letterbox) return content_rect;
  if (Index{input_shape.w} * h < Index{input_shape.h} * w) {
    content_rect.h = static_cast<int>(std::max<Index>(1, Index{h} * input_shape.w / w));
  } else {
    content_rect.w = static_cast<int>(std::max<Index>(1, Index{w} * input_shape.h / h));
  }
  content_rect.x = (input_shape.w - content_rect.w) / 2;
  content_rect.y = (input_shape.h - content_rect.h) / 2;
  return content_rect;
}

Detections decode_heads(const Graph& graph, HeadOutputs head_outputs, const Rect& content_rect, float score_threshold) {
  Detections detections;
  for (const auto& [layer_index, candidates] : std::views::zip(graph.get_head_indices(), head_outputs)) {
    const DetectionHead& yolo = *graph.layers[layer_index].as<DetectionHead>();
    const HeadGeometry head = graph.get_head_geometry(layer_index);
    const int anchor_count = static_cast<int>(yolo.mask.size());
    for (std::size_t i = 0; i < candidates.prediction_indices.size(); ++i) {
      const float* prediction = &candidates.attributes[i * head.params.get_attribute_count()];
      const float objectness = head.to_probability(prediction[head.params.get_objectness_index()]);
      if (objectness <= score_threshold) continue;
      const int cell_index = candidates.prediction_indices[i] / anchor_count;
      const Box box = head.decode_box(prediction, cell_index % head.grid_w, cell_index / head.grid_w,
                                      yolo.anchors[yolo.mask[candidates.prediction_indices[i] % anchor_count]]);
      append_class_scores(head, prediction, objectness, score_threshold, detections);
      detections.candidates.push_back(
          {.box = remove_letterbox(box, graph.input_shape, content_rect), .objectness = objectness});
    }
  }
  return detections;
}

HeadOutputs FrameAverager::update_average(HeadOutputs head_outputs, int window_size) {
  // The prediction indices differ between frames only if a prediction was dropped for being NaN.
  if (!std::ranges::equal(head_outputs, mean_, {}, &CandidateQuery::prediction_indices,
                          &CandidateQuery::prediction_indices))
    history_.clear();
  while (std::ssize(history_) >= window_size) history_.pop_front();
  mean_.assign_range(head_outputs);
  const float scale = 1.F / static_cast<float>(history_.size() + 1);
  for (std::size_t head_index = 0; head_index < mean_.size(); ++head_index) {
    std::vector<float>& values = mean_[head_index].attributes;
    for (const auto& earlier_frame : history_)
      std::ranges::transform(values, earlier_frame[head_index].attributes, values.begin(), std::plus{});
    for (float& value : values) value *= scale;
  }
  history_.emplace_back(std::from_range, head_outputs);
  return mean_;
}

NmsParams make_nms_params(const Graph& graph, const DetectOptions& options) {
  const DetectionHead& last_head = graph.get_last_head();
  return {.kind = options.force_standard_nms ? NmsKind::standard : last_head.nms_kind,
          .iou_threshold = options.nms_threshold,
          .beta = last_head.beta_nms,
          .is_class_agnostic = options.use_agnostic_nms};
}

DetectionPredictor::DetectionPredictor(Network& network, const DetectOptions& options)
    : network_(network), options_(options), nms_params_(make_nms_params(network.get_graph(), options)) {}

Rect DetectionPredictor::get_content_rect(const ImageView& image) const {
  const Graph& graph = network_.get_graph();
  const bool use_letterbox = options_.force_letterbox || (graph.letter_box && !options_.force_stretch);
  return compute_content_rect(graph.input_shape, image.w, image.h, use_letterbox);
}

float DetectionPredictor::get_candidate_threshold() const {
  return options_.frame_averager ? keep_all_threshold : options_.score_threshold;
}

void DetectionPredictor::average_over_frames(Output& output) const {
  if (options_.frame_averager)
    output.assign_range(options_.frame_averager->update_average(output, options_.mean_frames));
}

std::optional<std::vector<DetectionPredictor::Output>> DetectionPredictor::try_read_outputs() const {
  std::vector<Output> outputs = network_.find_batch_candidates(get_candidate_threshold());
  if (!network_.finish_forward()) return std::nullopt;
  for (Output& output : outputs) average_over_frames(output);
  return outputs;
}

Detections DetectionPredictor::postprocess(const Output& output, const ImageView& image) const {
  Detections detections = decode_heads(network_.get_graph(), output, get_content_rect(image), options_.score_threshold);
  if (!options_.class_ids.empty())
    std::erase_if(detections.scores,
                  [&](const ClassScore& score) { return !std::ranges::contains(options_.class_ids, score.class_id); });
  if (options_.nms_threshold < 1) apply_nms(detections, nms_params_);
  return detections;
}

Detections detect(Network& network, const ImageView& image, const DetectOptions& options) {
  if (options.should_tile(network.get_graph())) return detect_in_tiles(network, image, options);
  return predict_image(network, DetectionPredictor(network, options), image);
}

}  // namespace nightjar
