#include "image/image.hpp"

#include <libexif/exif-data.h>
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "image/jpeg.hpp"
#include "image/opencv.hpp"
#include "image/pnm.hpp"

namespace nightjar {
namespace {

/// `exif` is a TIFF structure, with or without the "Exif" prefix of a JPEG segment. Returns 1 if it has no orientation.
int read_exif_orientation(std::string_view exif) {
  if (exif.empty()) return 1;
  constexpr std::string_view prefix("Exif\0\0", 6);
  const std::string segment = std::string(exif.starts_with(prefix) ? "" : prefix).append(exif);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(segment.data()), segment.size()), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

/// `orientation` is the value of the EXIF tag: 1 is upright, and 2 to 8 are the other rotations and reflections.
Image apply_orientation(Image stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image(transposed ? stored.h : stored.w, transposed ? stored.w : stored.h, stored.c);
  for (int y = 0; y < image.h; ++y)
    for (int x = 0; x < image.w; ++x) {
      const int source_x = transposed ? y : x;
      const int source_y = transposed ? x : y;
      const std::uint8_t* source_pixel =
          stored.at(mirror_x ? stored.w - 1 - source_x : source_x, mirror_y ? stored.h - 1 - source_y : source_y);
      for (int c = 0; c < image.c; ++c) image.at(x, y)[c] = source_pixel[c];
    }
  return image;
}

/// Only for PNG, BMP and GIF: stb_image misreads other formats that it accepts, such as 16-bit PNM.
Image decode_with_stb(const EncodedImage& file, int channels) {
  int w = 0;
  int h = 0;
  int stored_channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> decoded(
      stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.bytes.data()), static_cast<int>(file.bytes.size()),
                            &w, &h, &stored_channels, channels),
      stbi_image_free);
  if (!decoded) file.throw_corrupt("its pixel data is invalid");
  file.check_size(w, h);
  Image image(w, h, channels);
  std::copy_n(decoded.get(), image.bytes.size(), image.bytes.data());
  return image;
}

Image decode_with_opencv(const EncodedImage& file, int channels) {
  if (!opencv::is_available())
    throw Error("{}: TIFF, WebP and compressed BMP need a build with OpenCV; rebuild, or convert the file to PNG",
                file.name);
  return opencv::decode_image(file, channels);
}

}  // namespace

Image Image::convert_channels(int channels) const {
  if (channels == c) return *this;
  Image converted(w, h, channels, 255);
  for (Index i = 0; i < Index{w} * h; ++i) {
    const auto get_component = [&](int channel) { return bytes[i * c + (c < 3 ? 0 : channel)]; };
    if (channels == 1) converted.bytes[i] = compute_luma(get_component(0), get_component(1), get_component(2));
    for (int channel = 0; channels >= 3 && channel < 3; ++channel)
      converted.bytes[i * channels + channel] = get_component(channel);
  }
  return converted;
}

Image decode_image(std::span<const std::uint8_t> encoded, int channels, const std::string& name, Index max_pixels,
                   int min_side) {
  if (channels != 1 && channels != 3 && channels != 4)
    throw Error("{}: images decode to 1, 3 or 4 channels, but the network has channels={}", name, channels);
  if (encoded.empty()) throw Error("{}: the file is empty", name);
  if (encoded.size() > max_encoded_bytes)
    throw Error("{}: larger than the limit of {} MiB", name, max_encoded_bytes >> 20);
  const std::string_view bytes(reinterpret_cast<const char*>(encoded.data()), encoded.size());
  const std::optional<ImageFormat> format = detect_image_format(bytes);
  if (!format) throw Error("{}: not an image in a supported format (JPEG, PNG, BMP, GIF, PNM, TIFF, WebP)", name);
  const EncodedImage file{.bytes = bytes, .format = *format, .name = name, .max_pixels = max_pixels};
  if (format == ImageFormat::pnm) return decode_pnm(file).convert_channels(channels);
  if (format == ImageFormat::jpeg) {
    std::string exif;
    Image stored = decode_jpeg(file, channels, min_side, exif);
    return apply_orientation(std::move(stored), read_exif_orientation(exif));
  }
  const ImageHeader header = check_image_structure(file);
  return apply_orientation((header.needs_opencv ? decode_with_opencv : decode_with_stb)(file, channels),
                           header.orientation.value_or(read_exif_orientation(header.exif)));
}

Image read_image(const Path& path, int channels, int min_side) {
  const std::string encoded = InputFile(path).read_to_end(max_encoded_bytes);
  return decode_image({reinterpret_cast<const std::uint8_t*>(encoded.data()), encoded.size()}, channels, path.string(),
                      max_image_pixels, min_side);
}

ImageGeometry read_image_geometry(const Path& path) {
  InputFile file(path);
  const auto read_bytes = [&](std::uint64_t offset, std::uint64_t count) {
    std::string bytes(std::min(count, file.size() - std::min(offset, file.size())), 0);
    file.seek(offset);
    file.read(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  ImageGeometry geometry;
  const std::optional<ImageFormat> format = detect_image_format(read_bytes(0, 16));
  if (format == ImageFormat::png || format == ImageFormat::webp) {
    const std::string bytes = read_bytes(0, max_encoded_bytes);
    geometry.orientation =
        read_exif_orientation(check_image_structure({.bytes = bytes, .format = *format, .name = path.string()}).exif);
  }
  // A JPEG segment starts with 0xff, its marker and its length. Other bytes between segments are skipped.
  for (std::uint64_t offset = 2; format == ImageFormat::jpeg;) {
    const std::string head = read_bytes(offset, 10);
    const auto read_word = [&](int i) {
      return static_cast<std::uint8_t>(head[i]) << 8 | static_cast<std::uint8_t>(head[i + 1]);
    };
    if (head.size() < 10 || read_word(0) == 0xffda) break;
    const int marker = read_word(0);
    if (marker == 0xffe1 && head.substr(4, 4) == "Exif" && geometry.orientation == 1)
      geometry.orientation = read_exif_orientation(read_bytes(offset + 4, read_word(2)));
    if (marker >= 0xffc0 && marker <= 0xffc2)
      geometry = {.w = read_word(7), .h = read_word(5), .orientation = geometry.orientation};
    offset += marker > 0xff00 && marker < 0xffff ? 2 + read_word(2) : 1;
  }
  if (geometry.orientation < 1 || geometry.orientation > 8) geometry.orientation = 1;
  if (geometry.orientation >= 5) std::swap(geometry.w, geometry.h);
  return geometry;
}

void check_image_file(const Path& path) {
  constexpr std::size_t probe_bytes = 16;
  InputFile file(path);
  if (const std::uint64_t size = file.size(); size > 2 * probe_bytes && size <= max_encoded_bytes) {
    std::string head(probe_bytes, 0);
    std::string tail(probe_bytes, 0);
    file.read(std::as_writable_bytes(std::span(head)));
    file.seek(size - probe_bytes);
    file.read(std::as_writable_bytes(std::span(tail)));
    const auto read_declared_size = [&](std::size_t offset) {
      std::uint32_t length = 0;
      std::memcpy(&length, &head[offset], sizeof length);
      return std::uint64_t{length};
    };
    // A JPEG or PNG is complete if it has its end marker, and a BMP or WebP if it has the size that it declares.
    if ((head.starts_with("\xff\xd8\xff") && tail.contains("\xff\xd9")) ||
        (head.starts_with("\x89PNG") && tail.contains("IEND")) ||
        (head.starts_with("BM") && read_declared_size(2) == size) ||
        ((head.ends_with("WEBPVP8 ") || head.ends_with("WEBPVP8L")) && read_declared_size(4) + 8 == size &&
         opencv::is_available()))
      return;
  }
  read_image(path, 1);
}

std::string encode_png(const Image& image) {
  std::string encoded;
  const auto append = [](void* context, void* data, int size) {
    static_cast<std::string*>(context)->append(static_cast<const char*>(data), size);
  };
  if (stbi_write_png_to_func(append, &encoded, image.w, image.h, image.c, image.bytes.data(), 0) == 0)
    throw Error("cannot encode a {}x{} image as PNG", image.w, image.h);
  return encoded;
}

bool has_writable_image_extension(const Path& path) {
  const std::string extension = to_lower(path.extension().string());
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg";
}

void write_image(const Path& path, const Image& image) {
  write_file(path, to_lower(path.extension().string()) == ".png" ? encode_png(image) : encode_jpeg(image));
}

}  // namespace nightjar
