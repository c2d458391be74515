#pragma once

#include <optional>
#include <string_view>

#include "image/image.hpp"

namespace nightjar {

enum class ImageFormat : std::uint8_t { jpeg, png, bmp, gif, pnm, tiff, webp };

/// Identifies the format by the file signature.
std::optional<ImageFormat> detect_image_format(std::string_view bytes);

/// An image file in memory, with the checks and errors that all decoders share.
struct EncodedImage {
  std::string_view bytes;
  ImageFormat format;
  const std::string& name;  // for error messages
  Index max_pixels = max_image_pixels;

  /// Throws if the size is not positive or exceeds max_pixels. Call this before allocating the image.
  void check_size(Index w, Index h) const;
  /// Returns the `size` bytes at `offset`. Throws a truncation error if they are out of range.
  [[nodiscard]] std::string_view get_range(std::uint64_t offset, std::uint64_t size) const;
  [[nodiscard]] std::uint64_t read_integer(std::uint64_t offset, int size, bool big_endian = false) const;

  [[noreturn]] void throw_truncated() const;
  [[noreturn]] void throw_corrupt(std::string_view cause) const;
  [[noreturn]] void throw_unsupported(std::string_view feature) const;
};

struct ImageGeometry {
  int w = 0, h = 0;     // of the upright image; 0 unless the file is a JPEG
  int orientation = 1;  // the EXIF tag, from 1 to 8
};

/// Reads the file's metadata without decoding its pixels.
ImageGeometry read_image_geometry(const Path& path);

/// The header information that decoding needs.
struct ImageHeader {
  std::string_view exif;           // empty if the file has no EXIF data
  std::optional<int> orientation;  // set for TIFF, which stores it outside EXIF data
  bool needs_opencv = false;
};

/// Throws if a PNG, BMP, GIF, TIFF or WebP file is too large, truncated or an unsupported variant. Their decoders
/// allocate before they validate, fill in missing data, or fail without a reason.
ImageHeader check_image_structure(const EncodedImage& file);

}  // namespace nightjar
