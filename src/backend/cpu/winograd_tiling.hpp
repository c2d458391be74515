#pragma once

#include <array>

#include "backend/cpu/context.hpp"

namespace nightjar::cpu {

/// The location of a tile's top-left output pixel, and the tile's size within the output.
struct OutputTile {
  int batch_index, y, x, h, w;
};

/// Numbers the tiles of an output tensor by region: the partial tiles at the right edge, the full tiles, the partial
/// tiles at the bottom edge, and those in the corner. The tiles that need a position are then contiguous.
class WinogradTiling {
 public:
  WinogradTiling(const Tensor& output, int tile_size)
      : tile_size_(tile_size),
        full_rows_(output.h / tile_size),
        full_columns_(output.w / tile_size),
        edge_h_(output.h % tile_size),
        edge_w_(output.w % tile_size) {
    for (int region = 0; region < region_count; ++region)
      region_begins_[region + 1] =
          region_begins_[region] + Index{output.n} * count_rows(region) * count_columns(region);
  }

  [[nodiscard]] Index get_tile_count() const { return region_begins_.back(); }

  [[nodiscard]] OutputTile get_tile(Index tile_index) const {
    int region = 0;
    while (tile_index >= region_begins_[region + 1]) ++region;
    const Index offset = tile_index - region_begins_[region];
    const Index row = offset / count_columns(region);
    return {.batch_index = static_cast<int>(row / count_rows(region)),
            .y = tile_size_ * (is_at_bottom(region) ? full_rows_ : static_cast<int>(row % full_rows_)),
            .x = tile_size_ * (is_at_right(region) ? full_columns_ : static_cast<int>(offset % full_columns_)),
            .h = is_at_bottom(region) ? edge_h_ : tile_size_,
            .w = is_at_right(region) ? edge_w_ : tile_size_};
  }

  /// Returns the rows of the block `tiles` that need a position, which is y * input_tile_size + x.
  template <class Variant>
  [[nodiscard]] Range find_gemm_rows(Range tiles, int position) const {
    const bool has_bottom = Variant::is_position_needed(position / Variant::input_tile_size, edge_h_);
    const bool has_right = Variant::is_position_needed(position % Variant::input_tile_size, edge_w_);
    const auto get_first_row = [&](int region) {
      return std::clamp(region_begins_[region], tiles.begin, tiles.end) - tiles.begin;
    };
    const int end_region = has_right ? region_count : corner;
    return {.begin = get_first_row(has_right ? right_edge : interior),
            .end = get_first_row(has_bottom ? end_region : bottom_edge)};
  }

  /// The number of multiplications for each pair of an input channel and a filter.
  template <class Variant>
  [[nodiscard]] double count_products() const {
    double product_count = 0;
    for (int position = 0; position < Variant::input_tile_size * Variant::input_tile_size; ++position)
      product_count += find_gemm_rows<Variant>({.end = get_tile_count()}, position).size();
    return product_count;
  }

 private:
  static constexpr int right_edge = 0, interior = 1, bottom_edge = 2, corner = 3, region_count = 4;

  static bool is_at_bottom(int region) { return region == bottom_edge || region == corner; }
  static bool is_at_right(int region) { return region == right_edge || region == corner; }
  [[nodiscard]] int count_rows(int region) const { return is_at_bottom(region) ? std::min(edge_h_, 1) : full_rows_; }
  [[nodiscard]] int count_columns(int region) const {
    return is_at_right(region) ? std::min(edge_w_, 1) : full_columns_;
  }

  int tile_size_, full_rows_, full_columns_, edge_h_, edge_w_;
  std::array<Index, region_count + 1> region_begins_{};
};

}  // namespace nightjar::cpu
