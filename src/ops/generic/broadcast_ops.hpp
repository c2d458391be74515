#pragma once

#include "ops/generic/fragment.hpp"

namespace nightjar::generic_ops {

/// Loads a fragment, broadcasting each axis of size 1.
template <class Fragment>
NIGHTJAR_KERNEL_INLINE Fragment load_broadcast(const Tensor& tensor, const Coord& coord) {
  const Index pixel_index = tensor.get_pixel_index(tensor.n > 1 ? coord.batch_index : 0, tensor.h > 1 ? coord.y : 0,
                                                   tensor.w > 1 ? coord.x : 0);
  if (tensor.c > 1) return Fragment::load(tensor, pixel_index, coord.channel);
  const float value = Fragment::load_scalar(tensor, pixel_index, 0);
  return make_fragment<Fragment>([&](int /*i*/) { return value; });
}

/// output = scale * a * b, with broadcasting. Without `b`, output = scale * a.
struct Multiply {
  float scale = 1;

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const auto a = load_broadcast<Fragment>(operands.a, coord);
    if (!operands.b) return make_fragment<Fragment>([&](int i) { return scale * a[i]; });
    const auto b = load_broadcast<Fragment>(operands.b, coord);
    return make_fragment<Fragment>([&](int i) { return scale * a[i] * b[i]; });
  }
};

/// Sums scale * a * b over each axis that has size 1 in the output.
struct ReduceSum {
  float scale = 1;

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const Tensor& a = operands.a;
    const Tensor& output = operands.output;
    const Multiply multiply{.scale = scale};
    Fragment accumulators;
    for (int n = coord.batch_index; n < (output.n > 1 ? coord.batch_index + 1 : a.n); ++n)
      for (int y = coord.y; y < (output.h > 1 ? coord.y + 1 : a.h); ++y)
        for (int c = coord.channel; c < (output.c > 1 ? coord.channel + 1 : a.c); c += Fragment::size)
          for (int x = coord.x; x < (output.w > 1 ? coord.x + 1 : a.w); ++x) {
            const auto products =
                multiply.compute<Fragment>(operands, {.batch_index = n, .y = y, .x = x, .channel = c});
            for (int i = 0; i < Fragment::size; ++i) accumulators[i] += products[i];
          }
    // A reduction over channels leaves one partial sum in each element of the fragment.
    for (int i = 1; output.c == 1 && a.c > 1 && i < Fragment::size; ++i) accumulators[0] += accumulators[i];
    return accumulators;
  }
};

}  // namespace nightjar::generic_ops
