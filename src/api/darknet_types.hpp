#pragma once

// Conversions between Darknet's structs and the internal types.

#include "darknet.h"
#include "detect/detections.hpp"
#include "model/graph.hpp"
#include "ops/resample_math.hpp"

namespace nightjar::api {

/// Throws Error if `im` is empty or too large.
ImageView to_image_view(const image& im);

/// Returns one allocation that holds the detection array followed by all `prob` arrays, so a single free() releases
/// everything even after the caller has reordered the detections.
detection* to_darknet_detections(const Detections& detections, int class_count, float x_scale, float y_scale);

/// Makes hank-ai/darknet's 96-byte struct the element of every detection array, unless DARKNET_DETECTION_SIZE is set.
void select_extended_detection();

/// Returns one `layer` for each section of the cfg after [net]. Their `batch` is not set.
std::vector<layer> to_darknet_layers(const Graph& graph, std::span<const Section> layer_sections);

}  // namespace nightjar::api
