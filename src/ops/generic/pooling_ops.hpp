#pragma once

#include "ops/generic/fragment.hpp"
#include "ops/window.hpp"

namespace nightjar::generic_ops {

/// Applies a FixedFilter to each channel: `a` [N, H, W, C] -> output [N, H', W', C].
struct FixedFilter2d {
  FixedFilter filter;

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const Tensor& a = operands.a;
    const Tensor& unfiltered = filter.is_transposed ? operands.output : a;
    const int begin_y = get_input_begin(coord.y, filter.stride_y);
    const int begin_x = get_input_begin(coord.x, filter.stride_x);
    const int end_y = min(get_input_end(coord.y, filter.stride_y), a.h);
    const int end_x = min(get_input_end(coord.x, filter.stride_x), a.w);
    Fragment accumulators;
    for (int y = begin_y; y < end_y; ++y) {
      const float row_weight = filter.scale * get_weight(coord.y, y, filter.stride_y, unfiltered.h);
      for (int x = begin_x; x < end_x; ++x) {
        const float weight = row_weight * get_weight(coord.x, x, filter.stride_x, unfiltered.w);
        const Fragment values = Fragment::load(a, a.get_pixel_index(coord.batch_index, y, x), coord.channel);
        for (int i = 0; i < Fragment::size; ++i) accumulators[i] += weight * values[i];
      }
    }
    return accumulators;
  }

 private:
  // Along one axis: the range of input indices that contribute to an output index, and their weights.

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_window_start(int window_index, int stride) const {
    return window_index * stride - filter.padding / 2;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_input_begin(int output_index, int stride) const {
    return filter.is_transposed ? ceil_div(max(output_index + filter.padding / 2 - filter.size + 1, 0), stride)
                                : max(get_window_start(output_index, stride), 0);
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_input_end(int output_index, int stride) const {
    return filter.is_transposed ? (output_index + filter.padding / 2) / stride + 1
                                : get_window_start(output_index, stride) + filter.size;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_weight(int output_index, int input_index, int stride,
                                                      int axis_size) const {
    const int window_start = get_window_start(filter.is_transposed ? input_index : output_index, stride);
    if (filter.kind == FixedFilter::Kind::blur)
      return (filter.is_transposed ? output_index : input_index) - window_start == 1 ? .5F : .25F;
    if (filter.kind == FixedFilter::Kind::sum) return 1;
    return 1 / static_cast<float>(min(window_start + filter.size, axis_size) - max(window_start, 0));
  }
};

/// Forward (no `b`): the ChannelMaxPool of `a`. Backward: `b` is grad_output, and the output is grad_input, which is
/// nonzero only at the first maximum of each group.
struct ChannelMax {
  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const Tensor& a = operands.a;
    if (operands.b)
      return gather_fragment<Fragment>(operands, coord, [&](int c) {
        const float value = Fragment::load_scalar(a, coord.get_pixel_index(a), c);
        for (int other_channel = c % operands.b.c; other_channel < a.c; other_channel += operands.b.c)
          if (const float other_value = Fragment::load_scalar(a, coord.get_pixel_index(a), other_channel);
              other_channel < c ? other_value >= value : other_value > value)
            return 0.F;
        return Fragment::load_scalar(operands.b, coord.get_pixel_index(operands.b), c % operands.b.c);
      });
    // If output.c divides the fragment size, each fragment holds several interleaved candidates per output channel.
    // They are reduced after the loop.
    const bool is_interleaved = Fragment::size % operands.output.c == 0 && a.c >= Fragment::size;
    const int channel_step = is_interleaved ? Fragment::size : operands.output.c;
    Fragment maxima = Fragment::load(a, coord.get_pixel_index(a), coord.channel);
    for (int c = coord.channel + channel_step; c < a.c; c += channel_step) {
      const Fragment values = Fragment::load(a, coord.get_pixel_index(a), c);
      maxima = make_fragment<Fragment>([&](int i) { return max(maxima[i], c + i < a.c ? values[i] : maxima[i]); });
    }
    for (int i = Fragment::size - 1; is_interleaved && i >= operands.output.c; --i)
      maxima[i - operands.output.c] = max(maxima[i - operands.output.c], maxima[i]);
    return maxima;
  }
};

}  // namespace nightjar::generic_ops
