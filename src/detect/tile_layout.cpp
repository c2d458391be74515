#include "detect/tile_layout.hpp"

#include <algorithm>

namespace nightjar {
namespace {

/// Neighboring tiles overlap by at least 1 / overlap_divisor of their side.
constexpr int overlap_divisor = 4;

/// Returns the evenly spaced start positions of the fewest tiles that cover `length`.
std::vector<int> compute_tile_offsets(int length, int tile_length) {
  const Index range = length - tile_length;
  const auto gap_count = ceil_div<Index>(range, tile_length - tile_length / overlap_divisor);
  std::vector positions{0};
  for (Index i = 1; i <= gap_count; ++i) positions.push_back(static_cast<int>(range * i / gap_count));
  return positions;
}

}  // namespace

std::vector<Tile> compute_tile_layout(int w, int h, Shape input_shape, Tiling tiling) {
  std::vector<Tile> tiles;
  Tile tile;
  for (Index scale = 1; tile.rect.w < w || tile.rect.h < h; scale *= 2) {
    // A box below 0.8 times the overlap of the previous level is fully contained in one of its tiles.
    constexpr float min_box_fraction = .8F / overlap_divisor;
    tile = {.rect = {.w = static_cast<int>(std::min<Index>(w, scale * input_shape.w)),
                     .h = static_cast<int>(std::min<Index>(h, scale * input_shape.h))},
            .min_box_w = min_box_fraction * static_cast<float>(tile.rect.w),
            .min_box_h = min_box_fraction * static_cast<float>(tile.rect.h)};
    for (const int y : compute_tile_offsets(h, tile.rect.h))
      for (const int x : compute_tile_offsets(w, tile.rect.w)) {
        tile.rect.x = x;
        tile.rect.y = y;
        tiles.push_back(tile);
      }
    if (tiling != Tiling::multi_scale) break;
  }
  return tiles;
}

}  // namespace nightjar
