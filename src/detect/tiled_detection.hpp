#pragma once

#include "detect/detect.hpp"

namespace nightjar {

/// Runs the tiles of compute_tile_layout() through the inference loop, in batches, and merges their detections.
Detections detect_in_tiles(Network& network, const ImageView& image, const DetectOptions& options);

}  // namespace nightjar
