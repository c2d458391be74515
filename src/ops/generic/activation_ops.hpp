#pragma once

#include <type_traits>

#include "ops/generic/fragment.hpp"
#include "ops/unfused_activation.hpp"

namespace nightjar::generic_ops {

/// Forward (no `b`): output = activation(a). Backward: `b` is grad_output, and the output is grad_input.
struct ActivationOp {
  UnfusedActivation activation;

  /// Searches elementwise_activations from TableIndex on, so that each activation's math is compiled separately.
  template <class Fragment, std::size_t TableIndex = 0>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    constexpr UnfusedActivation candidate = elementwise_activations[TableIndex].value;
    if constexpr (TableIndex + 1 < std::extent_v<decltype(elementwise_activations)>) {
      if (activation != candidate) return compute<Fragment, TableIndex + 1>(operands, coord);
    }
    using Math = UnfusedActivationMath<candidate>;
    const Fragment x = Fragment::load(operands.a, coord.get_pixel_index(operands.a), coord.channel);
    const Fragment exp_values =
        Math::needs_exp ? Fragment::exp(make_fragment<Fragment>([&](int i) { return Math::get_exp_argument(x[i]); }))
                        : Fragment();
    if (!operands.b) return make_fragment<Fragment>([&](int i) { return Math::evaluate(x[i], exp_values[i]).value; });
    const Fragment grad_output = Fragment::load(operands.b, coord.get_pixel_index(operands.b), coord.channel);
    return make_fragment<Fragment>(
        [&](int i) { return Math::evaluate(x[i], exp_values[i]).derivative * grad_output[i]; });
  }
};

/// The normalize_* activations: output[c] = f(a[c]) / (1e-4 + sum of f(a) over the channels), where f is exp or a lower
/// clamp. Operands are as for ActivationOp. Call bind_to_pixel() before compute().
struct ChannelNormalize {
  UnfusedActivation activation;
  float max_input = 0, denominator = 1e-4F, weighted_grad_sum = 0;  // set by bind_to_pixel()

  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool uses_exp() const {
    return activation == UnfusedActivation::normalize_exp || activation == UnfusedActivation::normalize_softmax;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_lower_bound() const {
    return activation == UnfusedActivation::normalize_clamped ? .001F : 0;
  }

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute_numerators(const Fragment& x) const {
    if (!uses_exp()) return make_fragment<Fragment>([&](int i) { return max(x[i], get_lower_bound()); });
    // The limit of 80 keeps the sum of the exponentials finite in FP32.
    return Fragment::exp(make_fragment<Fragment>([&](int i) { return min(x[i] - max_input, 80.F); }));
  }

  template <class Fragment>
  NIGHTJAR_KERNEL_INLINE Fragment compute(const OperandTensors& operands, const Coord& coord) const {
    const Fragment x = Fragment::load(operands.a, coord.get_pixel_index(operands.a), coord.channel);
    const Fragment numerators = compute_numerators(x);
    const float inv_denominator = 1 / denominator;
    if (!operands.b) return make_fragment<Fragment>([&](int i) { return numerators[i] * inv_denominator; });
    const Fragment grad_output = Fragment::load(operands.b, coord.get_pixel_index(operands.b), coord.channel);
    const Fragment derivatives =
        uses_exp() ? numerators : make_fragment<Fragment>([&](int i) { return x[i] > get_lower_bound() ? 1.F : 0.F; });
    return make_fragment<Fragment>([&](int i) {
      return derivatives[i] * (grad_output[i] - weighted_grad_sum * inv_denominator) * inv_denominator;
    });
  }
};

/// Returns `op` with its reductions over the channels of the pixel at `coord`.
template <class Fragment>
NIGHTJAR_KERNEL_INLINE ChannelNormalize bind_to_pixel(ChannelNormalize op, const OperandTensors& operands,
                                                      const Coord& coord) {
  const Tensor& a = operands.a;
  if (op.activation == UnfusedActivation::normalize_softmax) {
    op.max_input = Fragment::load_scalar(a, coord.get_pixel_index(a), 0);
    for (int c = 1; c < a.c; ++c)
      op.max_input = max(op.max_input, Fragment::load_scalar(a, coord.get_pixel_index(a), c));
  }
  Fragment numerator_sums;
  Fragment weighted_grad_sums;
  for (int c = 0; c < a.c; c += Fragment::size) {
    const Fragment numerators = op.compute_numerators(Fragment::load(a, coord.get_pixel_index(a), c));
    const Fragment grad_output =
        operands.b ? Fragment::load(operands.b, coord.get_pixel_index(operands.b), c) : Fragment();
    numerator_sums =
        make_fragment<Fragment>([&](int i) { return numerator_sums[i] + (c + i < a.c ? numerators[i] : 0); });
    weighted_grad_sums =
        make_fragment<Fragment>([&](int i) { return weighted_grad_sums[i] + numerators[i] * grad_output[i]; });
  }
  for (int i = 0; i < Fragment::size; ++i) {
    op.denominator += numerator_sums[i];
    op.weighted_grad_sum += weighted_grad_sums[i];
  }
  return op;
}

}  // namespace nightjar::generic_ops
