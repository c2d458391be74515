#include "eval/tile_statistics.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "eval/dataset_statistics.hpp"
#include "image/image.hpp"

namespace nightjar {

Shape estimate_image_size(std::span<const Path> image_paths) {
  constexpr Index max_sample_count = 31;
  std::vector<Shape> sizes;
  for (const Path& path : image_paths | std::views::stride(ceil_div(std::ssize(image_paths), max_sample_count))) try {
      const Image image = read_image(path, /*channels=*/1);
      sizes.push_back({.h = image.h, .w = image.w});
    } catch (const Error&) {
      continue;  // training reports it
    }
  std::ranges::sort(sizes, {}, [](Shape size) { return std::pair(static_cast<double>(size.w) / size.h, size.w); });
  return sizes.empty() ? Shape{.h = 1, .w = 1} : sizes[sizes.size() / 2];
}

TargetsByImage scale_boxes_to_tiles(TargetsByImage targets_by_image, Shape image_size, Shape tile_size) {
  const auto scale_side = [](float& side, int image_length, int tile_length) {
    side = std::min(side * static_cast<float>(image_length) / static_cast<float>(std::min(image_length, tile_length)),
                    1.F);
  };
  for (GroundTruth& target : targets_by_image | std::views::join) {
    scale_side(target.box.w, image_size.w, tile_size.w);
    scale_side(target.box.h, image_size.h, tile_size.h);
  }
  return targets_by_image;
}

TilingAdvice recommend_tiling(const TargetsByImage& targets_by_image, Shape image_size, Shape input_shape) {
  // A box below the finest stride of the standard networks is rarely found. Tiling must also enlarge the boxes by
  // min_scale_ratio; below that, a larger input size is cheaper.
  constexpr float min_box_pixels = 8;
  constexpr float min_scale_ratio = 2;
  const float input_side = std::sqrt(static_cast<float>(input_shape.w) * static_cast<float>(input_shape.h));
  const float resized_pixels = compute_median_box_size(targets_by_image) * input_side;
  const float tile_pixels =
      compute_median_box_size(scale_boxes_to_tiles(targets_by_image, image_size, input_shape)) * input_side;
  return {.should_tile = resized_pixels < min_box_pixels && tile_pixels > min_scale_ratio * resized_pixels,
          .explanation = format_text(
              "the median box spans {:.1f} pixels in a tile, and {:.1f} when its {}x{} image is resized to {}x{}",
              tile_pixels, resized_pixels, image_size.w, image_size.h, input_shape.w, input_shape.h)};
}

}  // namespace nightjar
