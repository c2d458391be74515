#pragma once

#include <cmath>

#include "ops/dropout_math.hpp"
#include "ops/generic/fragment.hpp"

namespace nightjar::generic_ops {

/// A center crop of `a`, or a random crop per image if rng.seed is set. With `is_backward`, `a` is grad_output and the
/// output is grad_input.
struct CropOp {
  DropoutMask rng;
  bool flip = false;            // whether to flip each image horizontally with probability 0.5
  bool rescale_values = false;  // whether to map [0, 1] to [-1, 1]
  bool is_backward = false;

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const Tensor& uncropped = is_backward ? operands.output : operands.a;
    const Tensor& cropped = is_backward ? operands.a : operands.output;
    // Each image has three random samples: top, left and flip.
    const auto sample_offset = [&](int sample_index, int max_offset) {
      return rng.seed
                 ? static_cast<int>(DropoutMask::sample_uniform(rng.get_key(), 3 * coord.batch_index + sample_index) *
                                    static_cast<float>(max_offset + 1))
                 : max_offset / 2;
    };
    const int top = sample_offset(0, uncropped.h - cropped.h);
    const int left = sample_offset(1, uncropped.w - cropped.w);
    const bool is_flipped = flip && sample_offset(2, 1) == 1;
    const int y = is_backward ? coord.y - top : coord.y + top;
    const int x = is_flipped ? left + cropped.w - 1 - coord.x : is_backward ? coord.x - left : coord.x + left;
    if (!operands.a.contains(y, x)) return Fragment();
    const Fragment values =
        Fragment::load(operands.a, operands.a.get_pixel_index(coord.batch_index, y, x), coord.channel);
    return make_fragment<Fragment>(
        [&](int i) { return rescale_values ? 2 * values[i] - (is_backward ? 0.F : 1.F) : values[i]; });
  }
};

/// DropBlock, for both the forward and the backward pass. At most one square block is dropped per image and channel.
struct DropBlockOp {
  DropoutMask rng;
  float block_size = 1;
  float ramp_iterations = 0;  // the probability and block size ramp up linearly from 0

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const Tensor& a = operands.a;
    const auto iteration = static_cast<float>(rng.seed[1]);
    const float ramp_fraction = min(iteration / max(ramp_iterations, 1.F), 1.F);
    const int current_block_size = clamp(static_cast<int>(block_size * ramp_fraction), 1, min(a.h, a.w));
    const float area_fraction =
        static_cast<float>(current_block_size * current_block_size) / static_cast<float>(a.h * a.w);
    // Drops about rng.probability of the elements when that is small, and saturates at one block per channel.
    const float block_probability = 1 - expf(-rng.probability * ramp_fraction / area_fraction);
    const float scale = 1 / (1 - block_probability * area_fraction);
    const std::uint32_t key = rng.get_key();
    const Fragment values = Fragment::load(a, coord.get_pixel_index(a), coord.channel);
    return make_fragment<Fragment>([&](int i) {
      // Each channel has three random samples: whether to drop a block, and the block's top and left.
      const std::uint32_t first_sample_index = 3 * (coord.batch_index * a.c + coord.channel + i);
      // A position before the block wraps to a large unsigned offset, so one comparison tests both bounds.
      const auto get_offset_in_block = [&](std::uint32_t sample_index, int position, int axis_size) {
        return static_cast<unsigned>(
            position - static_cast<int>(DropoutMask::sample_uniform(key, first_sample_index + sample_index) *
                                        static_cast<float>(axis_size - current_block_size + 1)));
      };
      const unsigned dropped_size =
          DropoutMask::sample_uniform(key, first_sample_index) < block_probability ? current_block_size : 0;
      return max(get_offset_in_block(1, coord.y, a.h), get_offset_in_block(2, coord.x, a.w)) < dropped_size
                 ? 0
                 : scale * values[i];
    });
  }
};

}  // namespace nightjar::generic_ops
