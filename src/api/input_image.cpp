#include "api/input_image.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "api/boundary.hpp"
#include "base/plural.hpp"
#include "detect/chw_resize.hpp"

namespace nightjar::api {
namespace {

/// Byte layout of one pixel in an 8-bit format. `channel_stride` is the offset from red to green and from green to
/// blue: 1 for RGB, -1 for BGR and 0 for grayscale.
struct PixelFormatLayout {
  int pixel_bytes, red_offset, channel_stride;
};

/// Indexed by nightjar_image::format: RGB, BGR, RGBA, BGRA and grayscale.
constexpr auto pixel_format_layouts =
    std::to_array<PixelFormatLayout>({{.pixel_bytes = 3, .red_offset = 0, .channel_stride = 1},
                                      {.pixel_bytes = 3, .red_offset = 2, .channel_stride = -1},
                                      {.pixel_bytes = 4, .red_offset = 0, .channel_stride = 1},
                                      {.pixel_bytes = 4, .red_offset = 2, .channel_stride = -1},
                                      {.pixel_bytes = 1, .red_offset = 0, .channel_stride = 0}});
static_assert(pixel_format_layouts.size() == NIGHTJAR_PLANAR_FLOAT);

Index get_row_stride_bytes(const nightjar_image& image, Index pixel_bytes) {
  const Index packed_row_bytes = image.width * pixel_bytes;
  if (image.stride > -packed_row_bytes && image.stride < packed_row_bytes && image.stride != 0)
    throw Error("the stride is {}, but a row of {} requires {}", format_count(image.stride, "byte"),
                format_count(image.width, "pixel"), packed_row_bytes);
  return image.stride != 0 ? image.stride : packed_row_bytes;
}

ImageView make_chw_view(const nightjar_image& image, int channel_count) {
  const Index row_stride = get_row_stride_bytes(image, sizeof(float));
  if (row_stride < 0 || row_stride % sizeof(float) != 0)
    throw Error("the stride of a float image must be a positive multiple of 4 bytes, not {}", row_stride);
  ImageView view =
      ImageView::from_chw(static_cast<const float*>(image.pixels), image.width, image.height, channel_count);
  view.y_stride = row_stride / Index{sizeof(float)};
  view.c_stride = view.y_stride * image.height;
  return view;
}

/// Builds an 8-bit HWC image by calling convert_pixel(source pixel pointer, destination pixel pointer) for each pixel.
template <class T, class Convert>
Image convert_pixels(const ImageView& source, int channel_count, const Convert& convert_pixel) {
  Image result(source.w, source.h, channel_count);
  for (int y = 0; y < source.h; ++y)
    for (int x = 0; x < source.w; ++x)
      convert_pixel(static_cast<const T*>(source.data) + y * source.y_stride + x * source.x_stride, result.at(x, y));
  return result;
}

}  // namespace

void check_image_size(int w, int h) {
  if (w < 1 || h < 1) throw Error("the image is empty: its size is {}x{}", w, h);
  if (Index{w} * h > max_image_pixels)
    throw Error("the image size {}x{} exceeds the limit of {} megapixels; downscale the image", w, h,
                max_image_pixels >> 20);
}

float* allocate_chw_image(int w, int h, int channel_count) {
  check_image_size(w, h);
  if (channel_count < 1) throw Error("an image must have at least one channel, not {}", channel_count);
  return allocate_for_caller<float>(Index{w} * h * channel_count);
}

float* resize_to_new_chw_image(const ImageView& source, int w, int h, bool letterbox) {
  std::unique_ptr<float, decltype(&nightjar_free_planes)> chw_data(allocate_chw_image(w, h, source.c),
                                                                   nightjar_free_planes);
  resize_to_chw(source, w, h, letterbox, chw_data.get());
  return chw_data.release();
}

MaybeOwnedImage load_input_image(const nightjar_image& image, int channel_count) {
  if (const int source_count = (image.path ? 1 : 0) + (image.encoded ? 1 : 0) + (image.pixels ? 1 : 0);
      source_count != 1)
    throw Error("exactly one of path, encoded and pixels must be set, but {} are set", source_count);
  if (image.path) return {.owned_image = read_image(image.path, channel_count)};
  if (image.encoded)
    return {.owned_image = decode_image({static_cast<const std::uint8_t*>(image.encoded), image.encoded_size},
                                        channel_count, "the encoded image")};
  check_image_size(image.width, image.height);
  if (image.format < 0 || image.format > NIGHTJAR_PLANAR_FLOAT) throw Error("invalid pixel format {}", image.format);
  if (image.format == NIGHTJAR_PLANAR_FLOAT) return {.borrowed_view = make_chw_view(image, channel_count)};
  const PixelFormatLayout layout = pixel_format_layouts[image.format];
  const ImageView view{.data = static_cast<const std::uint8_t*>(image.pixels) + layout.red_offset,
                       .w = image.width,
                       .h = image.height,
                       .c = channel_count,
                       .x_stride = layout.pixel_bytes,
                       .y_stride = get_row_stride_bytes(image, layout.pixel_bytes),
                       .c_stride = layout.channel_stride};
  if (channel_count == 3 || (channel_count == 1 && image.format == NIGHTJAR_GREY) ||
      (channel_count == 4 && image.format == NIGHTJAR_RGBA))
    return {.borrowed_view = view};
  if (channel_count != 1 && channel_count != 4)
    throw Error("8-bit formats support 1, 3 or 4 channels, not channels={}; use NIGHTJAR_PLANAR_FLOAT", channel_count);
  const auto convert_pixel = [&](const std::uint8_t* red, std::uint8_t* destination) {
    const std::array rgb{red[0], red[layout.channel_stride], red[Index{2} * layout.channel_stride]};
    if (channel_count == 1) {
      *destination = compute_luma(rgb[0], rgb[1], rgb[2]);
    } else {
      const std::uint8_t alpha = layout.pixel_bytes == 4 ? red[3 - layout.red_offset] : 255;
      *std::ranges::copy(rgb, destination).out = alpha;
    }
  };
  return {.owned_image = convert_pixels<std::uint8_t>(view, channel_count, convert_pixel)};
}

Image load_rgb_image(const nightjar_image& image) {
  const MaybeOwnedImage input = load_input_image(image, 3);
  const ImageView source = input.get_view();
  if (source.is_float)
    return convert_pixels<float>(source, source.c, [&](const float* source_pixel, std::uint8_t* destination) {
      for (int c = 0; c < source.c; ++c)
        destination[c] = std::lround(255 * std::clamp(source_pixel[c * source.c_stride], 0.F, 1.F));
    });
  return convert_pixels<std::uint8_t>(source, source.c,
                                      [&](const std::uint8_t* source_pixel, std::uint8_t* destination) {
                                        for (int c = 0; c < source.c; ++c)
                                          destination[c] = source_pixel[c * source.c_stride];
                                      });
}

}  // namespace nightjar::api
