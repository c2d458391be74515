#pragma once

// Detections grouped by box, for console output and drawing.

#include "detect/annotate.hpp"
#include "detect/detections.hpp"

namespace nightjar {

/// A box and its class scores, in descending order.
struct DetectedObject {
  Box box;
  int track_id = 0;
  std::vector<ClassScore> scores;
};

/// Omits hidden classes, and sorts the objects by their left edge.
std::vector<DetectedObject> to_detected_objects(const Detections& detections, std::span<const std::string> class_names);

/// Formats Darknet's output line for each class score. `with_boxes` appends the box, in pixels of a w x h image.
std::string format_objects(std::span<const DetectedObject> objects, std::span<const std::string> class_names,
                           bool with_boxes, int w, int h);

/// Formats a label file with the top class of each object. The boxes are clipped to the image, as training requires.
std::string format_label_file(std::span<const DetectedObject> objects);

/// Returns the annotation of an untracked box with one class score.
Annotation make_annotation(const Box& box, const ClassScore& score, std::string_view class_name);
/// An annotation's color depends on its track_id, or on its top class if it is not tracked.
std::vector<Annotation> make_annotations(std::span<const DetectedObject> objects,
                                         std::span<const std::string> class_names);

}  // namespace nightjar
