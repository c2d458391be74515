#pragma once

#include <cstdint>

#include "base/box.hpp"

namespace nightjar {

/// A non-owning view of an image in host memory. Elements are uint8, scaled by 1/255 when read, or float. Strides are
/// in elements, and may be zero or negative.
struct ImageView {
  const void* data = nullptr;
  bool is_float = false;
  int w = 0, h = 0, c = 0;
  Index x_stride = 0, y_stride = 0, c_stride = 0;

  static ImageView from_hwc(const std::uint8_t* bytes, int w, int h, int c) {
    return {.data = bytes,
            .is_float = false,
            .w = w,
            .h = h,
            .c = c,
            .x_stride = c,
            .y_stride = Index{w} * c,
            .c_stride = 1};
  }

  /// `rect` must be inside the image.
  [[nodiscard]] ImageView crop(const Rect& rect) const {
    ImageView view = *this;
    const Index element_bytes = is_float ? sizeof(float) : 1;
    view.data = static_cast<const char*>(data) + (rect.y * y_stride + rect.x * x_stride) * element_bytes;
    view.w = rect.w;
    view.h = rect.h;
    return view;
  }

  static ImageView from_chw(const float* values, int w, int h, int c) {
    return {.data = values,
            .is_float = true,
            .w = w,
            .h = h,
            .c = c,
            .x_stride = 1,
            .y_stride = w,
            .c_stride = Index{w} * h};
  }
};

/// The value of letterbox padding.
constexpr float letterbox_gray = .5F;

NIGHTJAR_HOST_DEVICE float normalize_pixel_value(std::uint8_t byte) { return static_cast<float>(byte) * (1.F / 255); }
NIGHTJAR_HOST_DEVICE float normalize_pixel_value(float value) { return value; }

/// The two input indices and their weights for one output index, along one axis of Darknet's bilinear resize
/// (align_corners=True).
struct LerpCoefficients {
  int low_index = 0, high_index = 0;
  float low_weight = 1, high_weight = 0;

  /// The last output index is mapped exactly, because rounding could put it just below the last input index.
  NIGHTJAR_HOST_DEVICE static LerpCoefficients from_position(int output_index, int input_size, int output_size) {
    return output_index == output_size - 1 ? LerpCoefficients{.low_index = input_size - 1, .high_index = input_size - 1}
                                           : from_interior_position(output_index, input_size, output_size);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float interpolate(float a, float b) const {
    return low_weight * a + high_weight * b;
  }

 private:
  NIGHTJAR_HOST_DEVICE static LerpCoefficients from_interior_position(int output_index, int input_size,
                                                                      int output_size) {
    const float scale = static_cast<float>(input_size - 1) / static_cast<float>(max(output_size - 1, 1));
    const float input_position = static_cast<float>(output_index) * scale;
    const int low_index = static_cast<int>(input_position);
    const float fraction = input_position - static_cast<float>(low_index);
    return {.low_index = low_index,
            .high_index = min(low_index + 1, input_size - 1),
            .low_weight = 1 - fraction,
            .high_weight = fraction};
  }
};

template <class T>
NIGHTJAR_HOST_DEVICE float sample_bilinear(const ImageView& image, const LerpCoefficients& x, const LerpCoefficients& y,
                                           int channel) {
  const T* plane = static_cast<const T*>(image.data) + channel * image.c_stride;
  const T* top_row = plane + y.low_index * image.y_stride;
  const T* bottom_row = plane + y.high_index * image.y_stride;
  const Index left_offset = x.low_index * image.x_stride;
  const Index right_offset = x.high_index * image.x_stride;
  return y.interpolate(
      x.interpolate(normalize_pixel_value(top_row[left_offset]), normalize_pixel_value(top_row[right_offset])),
      x.interpolate(normalize_pixel_value(bottom_row[left_offset]), normalize_pixel_value(bottom_row[right_offset])));
}

}  // namespace nightjar
