#pragma once

#include <vector>

#include "base/box.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// A region of an image that is one input of the network.
struct Tile {
  Rect rect;
  /// The tile reports only boxes with at least this width or this height, in pixels. A finer level has the others.
  float min_box_w = 0, min_box_h = 0;
};

/// Covers a w x h image with overlapping tiles of the input's size. Tiling::multi_scale adds levels of tiles that are
/// each twice as large, up to the whole image, so that every object is contained in some tile. They add about a third
/// to the count.
std::vector<Tile> compute_tile_layout(int w, int h, Shape input_shape, Tiling tiling);

}  // namespace nightjar
