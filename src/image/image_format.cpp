#include "image/image_format.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/error.hpp"

namespace nightjar {
namespace {

using namespace std::string_view_literals;

std::string_view get_format_name(ImageFormat format) {
  return std::array{"JPEG", "PNG", "BMP", "GIF", "PNM", "TIFF", "WebP"}[std::to_underlying(format)];
}

/// Chunks are a big-endian length, a type, the data and a checksum.
ImageHeader check_png_structure(const EncodedImage& file) {
  ImageHeader header;
  for (std::uint64_t offset = 8; file.get_range(offset + 4, 4) != "IEND";) {
    const std::string_view type = file.get_range(offset + 4, 4);
    const std::string_view data = file.get_range(offset + 8, file.read_integer(offset, 4, /*big_endian=*/true));
    if (type == "IHDR")
      file.check_size(file.read_integer(offset + 8, 4, /*big_endian=*/true),
                      file.read_integer(offset + 12, 4, /*big_endian=*/true));
    if (type == "eXIf") header.exif = data;
    offset += 12 + data.size();
  }
  return header;
}

ImageHeader check_bmp_structure(const EncodedImage& file) {
  constexpr int pixel_data_field = 10, header_size_field = 14, compression_field = 30, data_size_field = 34;  // offsets
  constexpr std::uint64_t os2_header_size = 12, rle8_compression = 1, rle4_compression = 2;
  const bool is_os2 = file.read_integer(header_size_field, 4) == os2_header_size;
  const auto read_side = [&](int offset, int os2_offset) {
    return std::abs(
        Index{static_cast<std::int32_t>(is_os2 ? file.read_integer(os2_offset, 2) : file.read_integer(offset, 4))});
  };
  const Index w = read_side(18, 18);
  const Index h = read_side(22, 20);
  file.check_size(w, h);
  const std::uint64_t compression = is_os2 ? 0 : file.read_integer(compression_field, 4);
  const bool is_run_length_encoded = compression == rle8_compression || compression == rle4_compression;
  const std::uint64_t bits_per_pixel = file.read_integer(is_os2 ? 24 : 28, 2);
  const std::uint64_t row_bits = w * bits_per_pixel;
  // Rows are padded to 4 bytes, which some writers omit after the last.
  const std::uint64_t size = is_run_length_encoded ? file.read_integer(data_size_field, 4)
                                                   : (row_bits + 31) / 32 * 4 * (h - 1) + (row_bits + 7) / 8;
  static_cast<void>(file.get_range(file.read_integer(pixel_data_field, 4), size));  // throws if truncated
  return {.needs_opencv = is_run_length_encoded};
}

/// Checks the blocks up to the end of the first frame, which is the only one that is decoded.
ImageHeader check_gif_structure(const EncodedImage& file) {
  // In a flags byte, bit 7 indicates a palette, which has 2^(n + 1) colors of 3 bytes, where n is bits 0 to 2.
  const auto get_palette_size = [&](std::uint64_t flags_offset) {
    const std::uint64_t flags = file.read_integer(flags_offset, 1);
    return (flags & 0x80) != 0 ? 6U << (flags & 7) : 0;
  };
  file.check_size(file.read_integer(6, 2), file.read_integer(8, 2));
  // A block starts with ',' (image descriptor) or '!' (extension), and ends with length-prefixed sub-blocks.
  for (std::uint64_t offset = 13 + get_palette_size(10);;) {
    const char block_type = file.get_range(offset, 1)[0];
    if (block_type != ',' && block_type != '!') file.throw_corrupt("it has no frame");
    offset += block_type == ',' ? 11 + get_palette_size(offset + 9) : 2;
    for (std::uint64_t length = 1; length != 0; offset += 1 + length) length = file.read_integer(offset, 1);
    if (block_type == ',') return {};
  }
}

/// Chunks are a type, a little-endian length, and the data, padded to an even length.
ImageHeader check_webp_structure(const EncodedImage& file) {
  constexpr std::uint64_t side_mask = 0x3fff;
  ImageHeader header{.needs_opencv = true};
  const std::uint64_t end = file.get_range(0, 8 + file.read_integer(4, 4)).size();
  for (std::uint64_t offset = 12; offset + 8 <= end;) {
    const std::string_view type = file.get_range(offset, 4);
    const std::string_view data = file.get_range(offset + 8, file.read_integer(offset + 4, 4));
    const auto read_field = [&](int field_offset, int size) {
      return file.read_integer(offset + 8 + field_offset, size);
    };
    if (type == "VP8X") file.check_size(read_field(4, 3) + 1, read_field(7, 3) + 1);
    if (type == "VP8 ") file.check_size(read_field(6, 2) & side_mask, read_field(8, 2) & side_mask);
    if (type == "VP8L") file.check_size((read_field(1, 4) & side_mask) + 1, (read_field(1, 4) >> 14 & side_mask) + 1);
    if (type == "ANIM") file.throw_unsupported("animation");
    if (type == "EXIF") header.exif = data;
    offset += 8 + data.size() + data.size() % 2;
  }
  return header;
}

/// The integer fields of the first image file directory (IFD) of a TIFF or BigTIFF file.
class TiffDirectory {
 public:
  explicit TiffDirectory(const EncodedImage& file) : file_(file), big_endian_(file.bytes[0] == 'M') {
    constexpr std::uint64_t big_tiff_version = 43;
    const int word_size = read_integer(2, 2) == big_tiff_version ? 8 : 4;
    const int count_size = word_size == 8 ? 8 : 2;
    const std::uint64_t start = read_integer(word_size, word_size);
    const std::uint64_t entry_count = read_integer(start, count_size);
    for (std::uint64_t i = 0; i < entry_count; ++i) {
      const std::uint64_t entry = start + count_size + i * (4 + 2 * word_size);
      const std::uint64_t type = read_integer(entry + 2, 2);  // SHORT, LONG and LONG8 are 3, 4 and 16
      Field field{.offset = entry + 4 + word_size,
                  .count = read_integer(entry + 4, word_size),
                  .size = type == 3    ? 2
                          : type == 4  ? 4
                          : type == 16 ? 8
                                       : 1};
      // Values that do not fit in the entry are stored elsewhere, and the entry holds their offset.
      if (std::cmp_greater(field.count, word_size / field.size)) field.offset = read_integer(field.offset, word_size);
      fields_.emplace(read_integer(entry, 2), field);
    }
  }

  [[nodiscard]] std::uint64_t get_count(int tag) const { return fields_.contains(tag) ? fields_.at(tag).count : 0; }
  /// Returns 0 if the field is missing.
  [[nodiscard]] std::uint64_t get_value(int tag, std::uint64_t index = 0) const {
    if (index >= get_count(tag)) return 0;
    const Field& field = fields_.at(tag);
    return read_integer(field.offset + index * field.size, field.size);
  }

 private:
  struct Field {
    std::uint64_t offset, count;
    int size;  // of one value, in bytes
  };

  [[nodiscard]] std::uint64_t read_integer(std::uint64_t offset, int size) const {
    return file_.read_integer(offset, size, big_endian_);
  }

  const EncodedImage& file_;
  bool big_endian_;
  std::map<std::uint64_t, Field> fields_;
};

ImageHeader check_tiff_structure(const EncodedImage& file) {
  constexpr int width_tag = 256, height_tag = 257, bits_per_sample_tag = 258, strip_offsets_tag = 273,
                orientation_tag = 274, strip_sizes_tag = 279, tile_width_tag = 322, tile_height_tag = 323,
                tile_offsets_tag = 324, tile_sizes_tag = 325, sample_format_tag = 339;
  constexpr std::uint64_t signed_format = 2, float_format = 3;
  const TiffDirectory directory(file);
  file.check_size(directory.get_value(width_tag), directory.get_value(height_tag));
  if (directory.get_count(tile_width_tag) > 0)
    file.check_size(directory.get_value(tile_width_tag), directory.get_value(tile_height_tag));
  if (directory.get_value(sample_format_tag) == float_format) file.throw_unsupported("floating-point samples");
  if (directory.get_value(sample_format_tag) == signed_format) file.throw_unsupported("signed samples");
  if (directory.get_value(bits_per_sample_tag) > 16) file.throw_unsupported("samples of more than 16 bits");
  for (const auto& [offsets_tag, sizes_tag] :
       {std::pair(strip_offsets_tag, strip_sizes_tag), std::pair(tile_offsets_tag, tile_sizes_tag)})
    for (std::uint64_t i = 0; i < directory.get_count(offsets_tag); ++i)
      static_cast<void>(file.get_range(directory.get_value(offsets_tag, i), directory.get_value(sizes_tag, i)));
  return {.orientation = static_cast<int>(directory.get_value(orientation_tag)), .needs_opencv = true};
}

}  // namespace

std::optional<ImageFormat> detect_image_format(std::string_view bytes) {
  using enum ImageFormat;
  constexpr auto signatures = std::to_array<std::pair<std::string_view, ImageFormat>>({{"\xff\xd8", jpeg},
                                                                                       {"\x89PNG", png},
                                                                                       {"BM", bmp},
                                                                                       {"GIF8", gif},
                                                                                       {"II*\0"sv, tiff},
                                                                                       {"MM\0*"sv, tiff},
                                                                                       {"II+\0"sv, tiff},
                                                                                       {"MM\0+"sv, tiff}});
  for (const auto& [signature, format] : signatures)
    if (bytes.starts_with(signature)) return format;
  if (bytes.size() >= 12 && bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP") return webp;
  if (bytes.size() >= 3 && bytes[0] == 'P' && "123456"sv.contains(bytes[1]) && " \t\r\n#"sv.contains(bytes[2]))
    return pnm;
  return std::nullopt;
}

void EncodedImage::check_size(Index w, Index h) const {
  if (w <= 0 || h <= 0) throw_corrupt(format_text("its size is {}x{}", w, h));
  if (w > max_pixels / h)
    throw Error("{}: {}x{} exceeds the limit of {} megapixels; scale it down", name, w, h, max_pixels >> 20);
}

std::string_view EncodedImage::get_range(std::uint64_t offset, std::uint64_t size) const {
  if (offset > bytes.size() || size > bytes.size() - offset) throw_truncated();
  return bytes.substr(offset, size);
}

std::uint64_t EncodedImage::read_integer(std::uint64_t offset, int size, bool big_endian) const {
  const std::string_view range = get_range(offset, size);
  std::uint64_t value = 0;
  for (int i = 0; i < size; ++i) value = value << 8 | static_cast<std::uint8_t>(range[big_endian ? i : size - 1 - i]);
  return value;
}

void EncodedImage::throw_truncated() const {
  throw Error("{}: the {} file is truncated; copy it again or remove it", name, get_format_name(format));
}

void EncodedImage::throw_corrupt(std::string_view cause) const {
  throw Error("{}: the {} file is corrupt ({}); copy it again or remove it", name, get_format_name(format), cause);
}

void EncodedImage::throw_unsupported(std::string_view feature) const {
  throw Error("{}: a {} file with {} is not supported; convert it to an 8-bit PNG", name, get_format_name(format),
              feature);
}

ImageHeader check_image_structure(const EncodedImage& file) {
  switch (file.format) {
    case ImageFormat::png: return check_png_structure(file);
    case ImageFormat::bmp: return check_bmp_structure(file);
    case ImageFormat::gif: return check_gif_structure(file);
    case ImageFormat::tiff: return check_tiff_structure(file);
    case ImageFormat::webp: return check_webp_structure(file);
    case ImageFormat::jpeg:
    case ImageFormat::pnm: break;
  }
  return {};
}

}  // namespace nightjar
