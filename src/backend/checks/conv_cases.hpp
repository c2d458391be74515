#pragma once

// The shapes of the convolution checks.

#include <array>
#include <cmath>

#include "backend/checks/kernel_checks.hpp"
#include "base/format.hpp"

namespace nightjar {

struct ConvCase {
  int batch_size;
  Shape input_shape;
  int filter_count, kernel_size = 1, stride = 1, dilation = 1, groups = 1, padding = kernel_size / 2;

  [[nodiscard]] ConvGeometry get_geometry() const {
    return {.window = {.size = kernel_size, .stride = stride, .pad_begin = padding * dilation, .dilation = dilation},
            .groups = groups};
  }
  [[nodiscard]] Shape get_output_shape() const {
    return {.c = filter_count,
            .h = (input_shape.h + 2 * padding - kernel_size) / stride + 1,
            .w = (input_shape.w + 2 * padding - kernel_size) / stride + 1};
  }
  [[nodiscard]] Index get_weight_count() const {
    return Index{filter_count} * input_shape.c / groups * kernel_size * kernel_size;
  }
  /// Scaled by a power of two so that the outputs have magnitude near 1.
  std::vector<float> make_weights(KernelTestContext& context) const {
    return context.make_random_values(
        get_weight_count(),
        std::exp2(
            -std::floor(std::log2(static_cast<float>(get_weight_count()) / static_cast<float>(filter_count)) / 2)));
  }
  [[nodiscard]] std::string get_name() const {
    return format_text("{}x{}x{}x{} to {}, size {} stride {} dilation {} groups {} padding {}", batch_size,
                       input_shape.c, input_shape.h, input_shape.w, filter_count, kernel_size, stride, dilation, groups,
                       padding);
  }
};

// batch_size, {c, h, w}, filter_count, kernel_size, stride, dilation, groups, padding
// NOLINTBEGIN(modernize-use-designated-initializers): a table
constexpr auto conv_cases = std::to_array<ConvCase>({
    {1, {1, 1, 1}, 1},
    {2, {8, 9, 7}, 4},
    {1, {17, 5, 6}, 33},
    {2, {64, 12, 12}, 136},
    {1, {40, 3, 4}, 255},
    {1, {1300, 2, 3}, 20},
    {2, {19, 9, 11}, 17, 1, 2},
    {1, {6, 4, 4}, 5, 1, 1, 1, 1, 1},
    {2, {3, 21, 18}, 32, 3, 2},
    {1, {3, 13, 14}, 8, 3},
    {1, {1, 12, 9}, 16, 7, 2},
    {2, {16, 13, 13}, 16, 3},
    {1, {32, 18, 21}, 72, 3},
    {1, {21, 7, 10}, 19, 3},
    {1, {144, 4, 3}, 128, 3},
    {2, {24, 8, 9}, 16, 3, 1, 1, 1, 0},
    {1, {16, 5, 5}, 24, 3, 1, 1, 1, 3},
    {2, {32, 11, 12}, 64, 3, 2},
    {1, {136, 6, 5}, 24, 3, 2},
    {1, {5, 23, 10}, 7, 5, 3},
    {2, {9, 6, 7}, 13, 2},
    {1, {8, 10, 9}, 9, 4, 2},
    {1, {8, 11, 9}, 8, 3, 1, 2},
    {2, {16, 12, 11}, 16, 3, 2, 3},
    {2, {12, 7, 8}, 24, 3, 1, 1, 3},
    {1, {32, 9, 9}, 32, 3, 2, 1, 2},
    {1, {48, 5, 5}, 16, 1, 1, 1, 4},
    {1, {6, 7, 7}, 12, 3, 1, 1, 6},
    {2, {8, 12, 23}, 8, 3, 1, 1, 8},
    {2, {24, 13, 22}, 24, 3, 2, 1, 24},
    {1, {37, 10, 10}, 37, 5, 1, 1, 37},
    {1, {16, 11, 26}, 16, 5, 2, 1, 16},
    {1, {20, 9, 12}, 20, 3, 1, 2, 20},
    {2, {5, 14, 9}, 5, 7, 3, 1, 5},
    {1, {3, 1, 2}, 3, 3, 1, 1, 3},
    {1, {8, 5, 6}, 48, 3, 2},
    {1, {8, 3, 4}, 72, 3},
    {2, {64, 5, 4}, 64, 3, 2},
    {3, {64, 7, 8}, 64, 3},
    {1, {128, 6, 7}, 64, 2, 2, 2},
    {2, {72, 5, 9}, 32},
});
// NOLINTEND(modernize-use-designated-initializers)

}  // namespace nightjar
