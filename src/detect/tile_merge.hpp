#pragma once

#include <span>

#include "detect/detections.hpp"
#include "detect/tile_layout.hpp"

namespace nightjar {

/// Combines the detections of each tile, after NMS and normalized to the tile, into those of the w x h image. An object
/// that several tiles detect, even if their edges truncate it, gets one box.
Detections merge_tile_detections(std::span<const Tile> tiles, std::span<const Detections> tile_detections, int w, int h,
                                 float score_threshold, const NmsParams& params);

}  // namespace nightjar
