#include "detect/chw_resize.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "detect/detect.hpp"

namespace nightjar {
namespace {

/// Converts `input` [H, W, 3] of bytes to `output` [3, H, W] of floats in [0, 1]. Language bindings do this for every
/// frame. Conversion and deinterleaving are separate loops so that the compiler vectorizes both.
void convert_rgb_to_chw(const std::uint8_t* input, Index pixel_count, float* output) {
  constexpr Index chunk_size = 256;
  std::array<float, 3 * chunk_size> values{};
  for (Index chunk_start = 0; chunk_start < pixel_count; chunk_start += chunk_size) {
    const Index chunk_pixel_count = std::min(chunk_size, pixel_count - chunk_start);
    for (Index i = 0; i < 3 * chunk_pixel_count; ++i) values[i] = normalize_pixel_value(input[3 * chunk_start + i]);
    for (Index i = 0; i < chunk_pixel_count; ++i)
      for (int c = 0; c < 3; ++c) output[c * pixel_count + chunk_start + i] = values[3 * i + c];
  }
}

template <class T>
void resize_bilinear(const ImageView& image, int w, int h, const Rect& content_rect, float* output) {
  std::vector<LerpCoefficients> x_lerps(content_rect.w);
  for (int x = 0; x < content_rect.w; ++x) x_lerps[x] = LerpCoefficients::from_position(x, image.w, content_rect.w);
  for (int y = 0; y < content_rect.h; ++y) {
    const LerpCoefficients y_lerp = LerpCoefficients::from_position(y, image.h, content_rect.h);
    for (int c = 0; c < image.c; ++c) {
      float* output_row = output + (Index{c} * h + content_rect.y + y) * w + content_rect.x;
      for (int x = 0; x < content_rect.w; ++x) output_row[x] = sample_bilinear<T>(image, x_lerps[x], y_lerp, c);
    }
  }
}

}  // namespace

void resize_to_chw(const ImageView& image, int w, int h, bool use_letterbox, float* output) {
  const bool is_packed_rgb =
      !image.is_float && image.c == 3 && image.c_stride == 1 && image.y_stride == Index{3} * image.w;
  if (is_packed_rgb && w == image.w && h == image.h) {
    convert_rgb_to_chw(static_cast<const std::uint8_t*>(image.data), Index{w} * h, output);
    return;
  }
  if (use_letterbox) std::fill_n(output, Index{w} * h * image.c, letterbox_gray);
  const Rect content_rect = compute_content_rect({.c = image.c, .h = h, .w = w}, image.w, image.h, use_letterbox);
  (image.is_float ? resize_bilinear<float> : resize_bilinear<std::uint8_t>)(image, w, h, content_rect, output);
}

}  // namespace nightjar
