#pragma once

// Source images of data augmentation, and its rendering on the host without a backend.

#include "image/image.hpp"
#include "ops/augmentation_plan.hpp"
#include "ops/shape.hpp"

namespace nightjar {

/// A decoded image and its mean color, which pads crops that extend outside it.
struct DecodedImage {
  Image image;  // SourceImage::tail_padding_bytes follow the pixels in image.bytes
  std::uint32_t mean_color = 0;

  explicit DecodedImage(Image source_image);
  [[nodiscard]] SourceImage get_view() const {
    return {.pixels = image.bytes.data(), .w = image.w, .h = image.h, .mean_color = mean_color};
  }
  /// Returns a copy that has the size and the mean color, but no bytes.
  [[nodiscard]] DecodedImage copy_metadata() const;

 private:
  DecodedImage() = default;
};

/// Axis-aligned map from output position (x, y) to source position (x_origin + x * x_scale, y_origin + y * y_scale).
/// Coordinates are continuous: the first pixel spans [0, 1]. A negative scale flips that axis.
struct AffineTransform {
  float x_origin = 0, x_scale = 1, y_origin = 0, y_scale = 1;
};

/// A linear map of the output about (center_x, center_y), such as a rotation: (x, y) becomes (xx x + xy y, yx x + yy
/// y).
struct PlaneTransform {
  double center_x = 0, center_y = 0;
  double xx = 1, xy = 0, yx = 0, yy = 1;

  [[nodiscard]] bool is_identity() const { return xx == 1 && xy == 0 && yx == 0 && yy == 1; }
  [[nodiscard]] PlaneTransform get_inverse() const {
    const double determinant = xx * yy - xy * yx;
    return {.center_x = center_x,
            .center_y = center_y,
            .xx = yy / determinant,
            .xy = -xy / determinant,
            .yx = -yx / determinant,
            .yy = xx / determinant};
  }
  [[nodiscard]] std::pair<double, double> map_point(double x, double y) const {
    return {center_x + xx * (x - center_x) + xy * (y - center_y), center_y + yx * (x - center_x) + yy * (y - center_y)};
  }
};

/// The output is the crop that `transform` selects, mapped by `rotation`.
ImageWarp make_warp(const DecodedImage& decoded, const AffineTransform& transform, const ColorJitter& color_jitter,
                    const Rect& region, const PlaneTransform& rotation = {});

/// Rounds `values`, which are HWC and in [0, 1], to 8 bits.
Image quantize_image(std::span<const float> values, Shape shape);

/// Renders a plan whose source pixels are in host memory.
Image render_plan(const AugmentationPlan& plan, std::span<const Rect> unblurred_rects, Shape shape);

/// Returns an image of `shape`, sampled bilinearly from `decoded` through `transform`.
Image warp_affine(const DecodedImage& decoded, const AffineTransform& transform, Shape shape);

/// Averages blocks of `factor` x `factor` pixels. The blocks at the right and bottom edges may be smaller.
Image downscale_image(const Image& image, int factor);

}  // namespace nightjar
