#pragma once

#include "ops/generic/fragment.hpp"
#include "ops/shape.hpp"

namespace nightjar::generic_ops {

/// Space-to-depth, defined on flat CHW indices as in Darknet. The output, reinterpreted with `depth_shape`, is the
/// space-to-depth transform of the input; `is_inverse` selects depth-to-space. With stride 1, it is a reshape.
struct SpaceToDepth {
  Shape depth_shape{.c = 1, .h = 1, .w = 1};
  int stride = 1;
  bool is_inverse = false;

  /// Whether each output fragment is a run of consecutive input channels.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool moves_whole_fragments(const OperandTensors& operands,
                                                                int fragment_size) const {
    const Tensor& depth_tensor = is_inverse ? operands.a : operands.output;
    return stride > 1 && depth_tensor.c == depth_shape.c && depth_tensor.h == depth_shape.h &&
           get_space_channel_count() % fragment_size == 0;
  }

  /// The input coordinate that the output element at `coord` is copied from.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Coord get_source_coord(const OperandTensors& operands, const Coord& coord) const {
    int index = (coord.channel * operands.output.h + coord.y) * operands.output.w + coord.x;
    if (stride > 1) index = is_inverse ? to_depth_index(index) : to_space_index(index);
    const int x = divmod_in_place(index, operands.a.w);
    const int y = divmod_in_place(index, operands.a.h);
    return {.batch_index = coord.batch_index, .y = y, .x = x, .channel = index};
  }

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    if (moves_whole_fragments(operands, Fragment::size)) {
      const Coord source = get_source_coord(operands, coord);
      return Fragment::load(operands.a, source.get_pixel_index(operands.a), source.channel);
    }
    return gather_fragment<Fragment>(operands, coord, [&](int c) {
      const Coord source =
          get_source_coord(operands, {.batch_index = coord.batch_index, .y = coord.y, .x = coord.x, .channel = c});
      return Fragment::load_scalar(operands.a, source.get_pixel_index(operands.a), source.channel);
    });
  }

 private:
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_space_channel_count() const { return depth_shape.c / (stride * stride); }

  /// Divides `value` by `divisor` in place, and returns the remainder.
  NIGHTJAR_HOST_DEVICE static int divmod_in_place(int& value, int divisor) {
    const int dividend = value;
    value /= divisor;
    return dividend - value * divisor;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int to_space_index(int index) const {
    const int x = divmod_in_place(index, depth_shape.w);
    const int y = divmod_in_place(index, depth_shape.h);
    const int channel = divmod_in_place(index, get_space_channel_count());
    const int block_x = divmod_in_place(index, stride);
    return (((channel * depth_shape.h + y) * stride + index) * depth_shape.w + x) * stride + block_x;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int to_depth_index(int index) const {
    const int block_x = divmod_in_place(index, stride);
    const int x = divmod_in_place(index, depth_shape.w);
    const int block_y = divmod_in_place(index, stride);
    const int y = divmod_in_place(index, depth_shape.h);
    return (((block_y * stride + block_x) * get_space_channel_count() + index) * depth_shape.h + y) * depth_shape.w + x;
  }
};

}  // namespace nightjar::generic_ops
