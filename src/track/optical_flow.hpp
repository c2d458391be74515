#pragma once

#include <optional>

#include "image/image.hpp"

namespace nightjar {

/// Converts `frame` to the input of optical flow: one channel (green), and at most 480 pixels on the longer side.
Image make_flow_frame(const ImageView& frame);

/// Moves and scales each box from `previous_frame` to `current_frame` by the median optical flow of points inside it
/// (Median Flow). The result is nullopt for a box that cannot be tracked. Both frames come from make_flow_frame().
std::vector<std::optional<Box>> propagate_boxes(const Image& previous_frame, const Image& current_frame,
                                                std::span<const Box> boxes);

}  // namespace nightjar
