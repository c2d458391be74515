#include "detect/detected_objects.hpp"

#include <algorithm>

#include "data/data_file.hpp"

namespace nightjar {
namespace {

std::string format_score_label(std::string_view class_name, float score) {
  return format_text("{} {:.0f}%", class_name, 100 * score);
}

}  // namespace

std::vector<DetectedObject> to_detected_objects(const Detections& detections,
                                                std::span<const std::string> class_names) {
  std::vector<DetectedObject> objects;
  for (const ClassScore& score : detections.scores) {
    if (is_hidden_class(class_names[score.class_id])) continue;
    if (objects.empty() || objects.back().scores[0].candidate_index != score.candidate_index)
      objects.push_back(
          {.box = detections.get_box(score), .track_id = detections.candidates[score.candidate_index].track_id});
    objects.back().scores.push_back(score);
  }
  for (DetectedObject& object : objects)
    std::ranges::stable_sort(object.scores, std::ranges::greater{}, &ClassScore::value);
  std::ranges::stable_sort(objects, {}, [](const DetectedObject& object) { return object.box.get_left(); });
  return objects;
}

std::string format_objects(std::span<const DetectedObject> objects, std::span<const std::string> class_names,
                           bool with_boxes, int w, int h) {
  const auto to_pixels = [](float fraction, int length) { return std::round(fraction * static_cast<float>(length)); };
  std::string text;
  for (const auto& [box, track_id, scores] : objects)
    for (const ClassScore& score : scores) {
      text += format_text("{}: {:.0f}%", class_names[score.class_id], 100 * score.value);
      if (with_boxes)
        text += format_text("\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})",
                            to_pixels(box.get_left(), w), to_pixels(box.get_top(), h), to_pixels(box.w, w),
                            to_pixels(box.h, h));
      text += track_id > 0 ? format_text("\ttrack_id: {}\n", track_id) : "\n";
    }
  return text;
}

std::string format_label_file(std::span<const DetectedObject> objects) {
  std::string text;
  for (const auto& [box, track_id, scores] : objects) {
    const auto clip = [](float coordinate) { return std::clamp(coordinate, 0.F, 1.F); };
    const Box clipped_box =
        Box::from_edges(clip(box.get_left()), clip(box.get_top()), clip(box.get_right()), clip(box.get_bottom()));
    text += format_text("{} {:.4f} {:.4f} {:.4f} {:.4f}\n", scores[0].class_id, clipped_box.x, clipped_box.y,
                        clipped_box.w, clipped_box.h);
  }
  return text;
}

Annotation make_annotation(const Box& box, const ClassScore& score, std::string_view class_name) {
  return {.box = box,
          .color_index = score.class_id,
          .label = format_score_label(get_drawable_name(class_name, score.class_id), score.value)};
}

std::vector<Annotation> make_annotations(std::span<const DetectedObject> objects,
                                         std::span<const std::string> class_names) {
  std::vector<Annotation> annotations;
  for (const auto& [box, track_id, scores] : objects) {
    std::string label = track_id > 0 ? format_text("#{} ", track_id) : "";
    for (const ClassScore& score : scores)
      label += (&score == scores.data() ? "" : ", ") + format_score_label(class_names[score.class_id], score.value);
    annotations.push_back({.box = box, .color_index = track_id > 0 ? track_id : scores[0].class_id, .label = label});
  }
  return annotations;
}

}  // namespace nightjar
