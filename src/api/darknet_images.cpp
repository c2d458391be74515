// Darknet-compatible API: CHW float images, which the caller owns.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "api/boundary.hpp"
#include "api/darknet_types.hpp"
#include "api/input_image.hpp"
#include "base/plural.hpp"
#include "detect/chw_resize.hpp"

namespace nightjar::api {
namespace {

Index get_pixel_count(const image& im) { return Index{im.w} * im.h; }

image make_chw_image(const ImageView& source, int w, int h, bool letterbox) {
  return {.w = w, .h = h, .c = source.c, .data = resize_to_new_chw_image(source, w, h, letterbox)};
}

}  // namespace

ImageView to_image_view(const image& im) {
  if (!im.data || im.c < 1) throw Error("the image is empty; if it came from a file, loading failed");
  check_image_size(im.w, im.h);
  return ImageView::from_chw(im.data, im.w, im.h, im.c);
}

}  // namespace nightjar::api

using namespace nightjar;
using namespace nightjar::api;

image make_image(int w, int h, int c) {
  return run_darknet_call([&] { return image{.w = w, .h = h, .c = c, .data = allocate_chw_image(w, h, c)}; });
}

image make_empty_image(int w, int h, int c) { return {.w = w, .h = h, .c = c}; }

image darknet_load_image(const char* filename, int w, int h, int channel_count) {
  return run_darknet_call([&] {
    const Image decoded_image =
        read_image(require_non_null(filename, "filename"), channel_count != 0 ? channel_count : 3);
    const bool should_resize = w != 0 && h != 0;
    return make_chw_image(decoded_image.get_view(), should_resize ? w : decoded_image.w,
                          should_resize ? h : decoded_image.h, /*letterbox=*/false);
  });
}

image load_image_color(const char* filename, int w, int h) { return darknet_load_image(filename, w, h, 3); }

image load_image_v2(const char* filename, int w, int h, int channel_count) {
  select_extended_detection();
  return darknet_load_image(filename, w, h, channel_count);
}

image resize_image(image im, int w, int h) {
  return run_darknet_call([&] { return make_chw_image(to_image_view(im), w, h, /*letterbox=*/false); });
}

image resize_min(image im, int size) {
  return run_darknet_call([&] {
    const ImageView view = to_image_view(im);
    const int shorter_side = std::min(im.w, im.h);
    if (shorter_side == size) return im;
    const auto scale_side = [&](Index side) {
      return static_cast<int>(std::clamp<Index>(side * size / shorter_side, 0, std::numeric_limits<int>::max()));
    };
    return make_chw_image(view, scale_side(im.w), scale_side(im.h), /*letterbox=*/false);
  });
}

image crop_image(image im, int left, int top, int w, int h) {
  return run_darknet_call([&] {
    const ImageView view = to_image_view(im);
    const image cropped{.w = w, .h = h, .c = im.c, .data = allocate_chw_image(w, h, im.c)};
    float* output = cropped.data;
    for (Index c = 0; c < im.c; ++c)
      for (Index y = 0; y < h; ++y) {
        const float* row = im.data + c * view.c_stride + std::clamp<Index>(top + y, 0, im.h - 1) * view.y_stride;
        for (Index x = 0; x < w; ++x) *output++ = row[std::clamp<Index>(left + x, 0, im.w - 1)];
      }
    return cropped;
  });
}

image letterbox_image(image im, int w, int h) {
  return run_darknet_call([&] { return make_chw_image(to_image_view(im), w, h, /*letterbox=*/true); });
}

void copy_image_from_bytes(image im, const char* pdata) {
  run_darknet_call([&] {
    to_image_view(im);  // called only to validate `im`
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(require_non_null(pdata, "pdata"));
    resize_to_chw(ImageView::from_hwc(bytes, im.w, im.h, im.c), im.w, im.h, /*use_letterbox=*/false, im.data);
  });
}

void rgbgr_image(image im) {
  run_darknet_call([&] {
    if (to_image_view(im).c < 3)
      throw Error("cannot swap red and blue in an image with {}", format_count(im.c, "channel"));
    std::swap_ranges(im.data, im.data + get_pixel_count(im), im.data + 2 * get_pixel_count(im));
  });
}

void quantize_image(image im) {
  run_darknet_call([&] {
    for (float& value : std::span(im.data, to_image_view(im).c * get_pixel_count(im)))
      value = (std::trunc(value * 255) + .5F) / 255;
  });
}

void make_image_red(image im) {
  run_darknet_call([&] {
    const int channel_count = to_image_view(im).c;
    const Index pixel_count = get_pixel_count(im);
    for (Index c = 1; c < channel_count; ++c)
      for (Index i = 0; i < pixel_count; ++i) im.data[i] += std::exchange(im.data[c * pixel_count + i], 0);
  });
}

void free_image(image im) { std::free(im.data); }
