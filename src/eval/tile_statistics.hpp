#pragma once

// The dataset statistics that decide whether a network trains on tiles.

#include <span>
#include <string>
#include <vector>

#include "base/box.hpp"
#include "base/files.hpp"
#include "ops/shape.hpp"

namespace nightjar {

using TargetsByImage = std::vector<std::vector<GroundTruth>>;

/// Returns the size of the image with the median aspect ratio in a sample of `image_paths`, or 1x1 if none of them can
/// be decoded. Among equal aspect ratios, that is the median size.
Shape estimate_image_size(std::span<const Path> image_paths);

/// Normalizes the sizes of the boxes to a tile, instead of to their image. Their positions become meaningless.
TargetsByImage scale_boxes_to_tiles(TargetsByImage targets_by_image, Shape image_size, Shape tile_size);

struct TilingAdvice {
  bool should_tile = false;
  std::string explanation;  // compares the median box in a resized image and in a tile
};

TilingAdvice recommend_tiling(const TargetsByImage& targets_by_image, Shape image_size, Shape input_shape);

}  // namespace nightjar
