#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/files.hpp"
#include "ops/resample_math.hpp"

namespace nightjar {

/// An 8-bit image in HWC layout: gray, RGB or RGBA.
struct Image {
  int w = 0, h = 0, c = 0;
  std::vector<std::uint8_t> bytes;

  Image() = default;
  Image(int width, int height, int channels, std::uint8_t fill_value = 0)
      : w(width), h(height), c(channels), bytes(Index{width} * height * channels, fill_value) {}

  [[nodiscard]] std::uint8_t* at(int x, int y) { return bytes.data() + (Index{y} * w + x) * c; }
  [[nodiscard]] const std::uint8_t* at(int x, int y) const { return bytes.data() + (Index{y} * w + x) * c; }
  [[nodiscard]] ImageView get_view() const { return ImageView::from_hwc(bytes.data(), w, h, c); }
  /// Returns a copy in gray (1 channel), RGB (3) or RGBA (4).
  [[nodiscard]] Image convert_channels(int channels) const;
};

/// Either pixels that are owned, or a view of pixels in any layout that belong to someone else.
struct MaybeOwnedImage {
  Image owned_image;
  ImageView borrowed_view;  // used if owned_image is empty

  [[nodiscard]] ImageView get_view() const {
    return owned_image.bytes.empty() ? borrowed_view : owned_image.get_view();
  }
};

/// Luma with the BT.601 coefficients, as in JPEG.
constexpr std::uint8_t compute_luma(int red, int green, int blue) {
  return (77 * red + 150 * green + 29 * blue + 128) >> 8;
}

constexpr Index max_image_pixels = Index{1} << 28;
constexpr std::size_t max_encoded_bytes = std::size_t{1} << 30;

/// Decodes to 1, 3 or 4 channels, and applies the EXIF orientation. `name` is used in error messages. If `min_side` is
/// positive, a JPEG may be downscaled while it is decoded, as long as both sides keep at least `min_side` pixels.
Image decode_image(std::span<const std::uint8_t> encoded, int channels, const std::string& name,
                   Index max_pixels = max_image_pixels, int min_side = 0);
Image read_image(const Path& path, int channels, int min_side = 0);
/// Throws the same error as read_image() if the file is empty, truncated or not an image. It decodes the file only if
/// the first and last bytes are inconclusive, so it may miss corruption in the middle.
void check_image_file(const Path& path);

std::string encode_png(const Image& image);
std::string encode_jpeg(const Image& image, int quality = 90);
/// Whether `path` ends in .png, .jpg or .jpeg, in any case.
bool has_writable_image_extension(const Path& path);
/// Writes PNG if the extension is .png, and JPEG otherwise.
void write_image(const Path& path, const Image& image);

}  // namespace nightjar
