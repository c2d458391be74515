#pragma once

// Descriptors of the sliding-window ops.

#include <cstdint>

#include "base/portable.hpp"

namespace nightjar {

/// The sliding window of a convolution or pooling. Along each axis,
/// input_index = output_index * stride - pad_begin + kernel_index * dilation.
/// Positions outside the input are zero in a convolution, and are skipped in a pooling.
struct Window {
  int size = 1, stride = 1, pad_begin = 0, dilation = 1;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_kernel_area() const { return size * size; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_input_index(int output_index, int kernel_index) const {
    return output_index * stride - pad_begin + kernel_index * dilation;
  }
};

/// Weights have Darknet's layout, OIHW: [filter, channel within the group, kernel_y, kernel_x].
struct ConvGeometry {
  Window window;
  int groups = 1;

  /// Whether it is 1x1 with stride 1 and no padding.
  [[nodiscard]] bool is_pointwise() const { return window.size == 1 && window.stride == 1 && window.pad_begin == 0; }
  /// Whether there is more than one channel, and exactly one filter per channel.
  [[nodiscard]] bool is_depthwise(int channel_count, int filter_count) const {
    return groups > 1 && channel_count == groups && filter_count == groups;
  }
};

/// A depthwise 2D filter with constant coefficients. Its window starts at output index * stride - padding / 2.
struct FixedFilter {
  enum class Kind : std::uint8_t {
    sum,
    mean,  // excluding padding
    blur   // separable [1, 2, 1] / 4
  };

  Kind kind = Kind::sum;
  int size = 1, stride_x = 1, stride_y = 1, padding = 0;
  float scale = 1;
  bool is_transposed = false;  // as in a transposed convolution
};

}  // namespace nightjar
