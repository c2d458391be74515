#pragma once

// Darknet's JSON format for detections. Clients match its whitespace and number format as text, so it is the only JSON
// that is not serialized by the JSON library. Its strings are still escaped by the library.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/portable.hpp"
#include "detect/detections.hpp"

namespace nightjar {

/// The text around and between the frames of a file.
constexpr std::string_view json_frames_prefix = "[\n", json_frames_separator = ", \n", json_frames_suffix = "\n]";

/// Formats one frame of Darknet's JSON output. The "filename" key is omitted if `file_name` is empty.
/// `image_size` adds the keys "image_size" and "pixel_box", which Darknet lacks.
std::string format_json_frame(Index frame_id, std::string_view file_name, const Detections& detections,
                              std::span<const std::string> class_names, std::optional<Shape> image_size = {});

/// Formats "left,top,width,height" in the pixels of a w x h image.
std::string format_pixel_box(const Box& box, int w, int h);

}  // namespace nightjar
