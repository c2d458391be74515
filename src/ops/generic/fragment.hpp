#pragma once

// The interface of a generic op. Its compute() returns one fragment: consecutive channels of one output pixel. It reads
// only the inputs, so fragments can be computed in any order. Tensors are NHWC.
// Each backend supplies a Fragment type with:
//
//   size, operator[]                           the elements, zero-initialized
//   load(tensor, pixel_index, channel)         a fragment, zero-padded past the tensor's last channel
//   load_scalar(tensor, pixel_index, channel)  a single element
//   exp(fragment)                              the elementwise exponential

#include "ops/kernel_inline.hpp"
#include "ops/tensor.hpp"

namespace nightjar::generic_ops {

/// `b` is empty for a unary op.
struct OperandTensors {
  Tensor a, b, output;
};

/// An NHWC coordinate. In compute(), it is that of the fragment's first output element.
struct Coord {
  int batch_index, y, x, channel;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE Index get_pixel_index(const Tensor& tensor) const {
    return tensor.get_pixel_index(batch_index, y, x);
  }
};

template <class Fragment, class Generator>
NIGHTJAR_KERNEL_INLINE Fragment make_fragment(const Generator& generate) {
  Fragment fragment;
  for (int i = 0; i < Fragment::size; ++i) fragment[i] = generate(i);
  return fragment;
}

/// Builds a fragment element by element. generate(channel) is called only for channel < operands.output.c.
template <class Fragment, class Generator>
NIGHTJAR_KERNEL_INLINE Fragment gather_fragment(const OperandTensors& operands, const Coord& coord,
                                                const Generator& generate) {
  return make_fragment<Fragment>(
      [&](int i) { return coord.channel + i < operands.output.c ? generate(coord.channel + i) : 0.F; });
}

/// Returns `op` after precomputing the reductions that are common to all fragments of the pixel at `coord`. An op that
/// has such reductions overloads this function.
template <class Fragment, class OpType>
NIGHTJAR_KERNEL_INLINE OpType bind_to_pixel(const OpType& op, const OperandTensors& /*operands*/,
                                            const Coord& /*coord*/) {
  return op;
}

}  // namespace nightjar::generic_ops
