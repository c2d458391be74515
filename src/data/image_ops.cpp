#include "data/image_ops.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/augmentation_rows.hpp"

namespace nightjar {

DecodedImage::DecodedImage(Image source_image) : image(std::move(source_image)) {
  constexpr int grid_size = 48;  // a grid of pixels approximates the mean
  const int x_stride = std::max(1, image.w / grid_size);
  const int y_stride = std::max(1, image.h / grid_size);
  std::array<int, max_image_channels> channel_sums{};
  int pixel_count = 0;
  for (int y = y_stride / 2; y < image.h; y += y_stride)
    for (int x = x_stride / 2; x < image.w; x += x_stride, ++pixel_count)
      for (int c = 0; c < image.c; ++c) channel_sums[c] += image.at(x, y)[c];
  for (int c = 0; c < image.c; ++c)
    mean_color |= static_cast<std::uint32_t>((channel_sums[c] + pixel_count / 2) / std::max(pixel_count, 1)) << (8 * c);

  const std::size_t padded_size = image.bytes.size() + SourceImage::tail_padding_bytes;
  image.bytes.reserve(padded_size);  // resize() alone would double the capacity
  image.bytes.resize(padded_size);
}

DecodedImage DecodedImage::copy_metadata() const {
  DecodedImage copy;
  copy.image.w = image.w;
  copy.image.h = image.h;
  copy.image.c = image.c;
  copy.mean_color = mean_color;
  return copy;
}

ImageWarp make_warp(const DecodedImage& decoded, const AffineTransform& transform, const ColorJitter& color_jitter,
                    const Rect& region, const PlaneTransform& rotation) {
  const PlaneTransform inverse = rotation.get_inverse();
  const auto [x_offset, y_offset] = inverse.map_point(0, 0);
  return {.source = decoded.get_view(),
          .source_x = SourceCoordinate::from_affine(transform.x_origin + transform.x_scale * x_offset,
                                                    transform.x_scale * inverse.xx, transform.x_scale * inverse.xy),
          .source_y = SourceCoordinate::from_affine(transform.y_origin + transform.y_scale * y_offset,
                                                    transform.y_scale * inverse.yx, transform.y_scale * inverse.yy),
          .color_jitter = color_jitter,
          .region = region};
}

Image quantize_image(std::span<const float> values, Shape shape) {
  Image image(shape.w, shape.h, shape.c);
  std::ranges::transform(values, image.bytes.begin(),
                         [](float value) { return static_cast<std::uint8_t>(std::lrint(255 * value)); });
  return image;
}

Image render_plan(const AugmentationPlan& plan, std::span<const Rect> unblurred_rects, Shape shape) {
  std::vector<float> values(shape.get_element_count());
  render_sample_rows(plan, unblurred_rects, shape, 0, shape.h, values.data());
  return quantize_image(values, shape);
}

Image warp_affine(const DecodedImage& decoded, const AffineTransform& transform, Shape shape) {
  return render_plan({.warps = {make_warp(decoded, transform, {}, {.w = shape.w, .h = shape.h})}, .warp_count = 1}, {},
                     shape);
}

Image downscale_image(const Image& image, int factor) {
  Image result(ceil_div(image.w, factor), ceil_div(image.h, factor), image.c);
  std::vector<std::uint32_t> column_sums(Index{image.w} * image.c);
  for (int y = 0; y < result.h; ++y) {
    const int block_height = std::min(factor, image.h - y * factor);
    std::ranges::fill(column_sums, 0);
    for (int i = 0; i < block_height; ++i)
      std::ranges::transform(column_sums, std::span(image.at(0, y * factor + i), column_sums.size()),
                             column_sums.begin(), std::plus{});
    for (int x = 0; x < result.w; ++x) {
      const int block_width = std::min(factor, image.w - x * factor);
      const Index block_area = Index{block_width} * block_height;
      for (int c = 0; c < image.c; ++c) {
        Index sum = block_area / 2;
        for (int i = 0; i < block_width; ++i) sum += column_sums[(Index{x} * factor + i) * image.c + c];
        result.at(x, y)[c] = static_cast<std::uint8_t>(sum / block_area);
      }
    }
  }
  return result;
}

}  // namespace nightjar
