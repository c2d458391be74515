#pragma once

// The activations that are fused into the epilogue of a convolution or an addition. Their SIMD versions are in
// backend/cpu/activation-inl.hpp, and their ONNX subgraphs in export/onnx_export.cpp.

#include <cmath>
#include <cstdint>

#include "base/named.hpp"
#include "base/portable.hpp"
#include "ops/kernel_inline.hpp"

namespace nightjar {

enum class Activation : std::uint8_t { linear, leaky, relu, logistic, mish, swish };

constexpr Named<Activation> fused_activations[] = {
    {.name = "linear", .value = Activation::linear}, {.name = "leaky", .value = Activation::leaky},
    {.name = "relu", .value = Activation::relu},     {.name = "logistic", .value = Activation::logistic},
    {.name = "mish", .value = Activation::mish},     {.name = "swish", .value = Activation::swish},
};

constexpr float leaky_slope = .1F;

/// Whether it is max(x, x * slope) for a constant slope.
constexpr bool is_piecewise_linear(Activation activation) {
  return activation == Activation::linear || activation == Activation::leaky || activation == Activation::relu;
}

/// The range of x in which e^x is a normal float.
constexpr float min_exp_argument = -87, max_exp_argument = 87;

/// Above this threshold, mish(x) equals x in FP32. Clamping to it keeps e^2x finite.
constexpr float mish_linear_threshold = 20;

NIGHTJAR_HOST_DEVICE float clamped_exp(float x) { return expf(clamp(x, min_exp_argument, max_exp_argument)); }
NIGHTJAR_HOST_DEVICE float sigmoid(float x) { return 1 / (1 + clamped_exp(-x)); }

/// mish(x) = x tanh(ln(1 + e^x)) = x n / (n + 2), where n = e^x (e^x + 2).
struct Mish {
  float x, exp_x, n, inv_denominator;

  NIGHTJAR_HOST_DEVICE explicit Mish(float input)
      : x(input), exp_x(expf(fminf(x, mish_linear_threshold))), n(exp_x * (exp_x + 2)), inv_denominator(1 / (n + 2)) {}

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_value() const { return x * (n * inv_denominator); }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_derivative() const {
    return inv_denominator * (n + 4 * (fminf(x, mish_linear_threshold) * ((n - exp_x) * inv_denominator)));
  }
};

NIGHTJAR_HOST_DEVICE float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::linear: return x;
    case Activation::leaky: return x > 0 ? x : leaky_slope * x;
    case Activation::relu: return max(x, 0.F);
    case Activation::logistic: return sigmoid(x);
    case Activation::mish: return Mish(x).get_value();
    case Activation::swish: return x * sigmoid(x);
  }
  return x;
}

/// The derivative of activate() at x.
NIGHTJAR_HOST_DEVICE float compute_activation_derivative(Activation activation, float x) {
  switch (activation) {
    case Activation::linear: return 1;
    case Activation::leaky: return x > 0 ? 1 : leaky_slope;
    case Activation::relu: return x > 0 ? 1 : 0;
    case Activation::logistic: return sigmoid(x) * (1 - sigmoid(x));
    case Activation::mish: return Mish(x).get_derivative();
    case Activation::swish: return sigmoid(x) * (1 + x * (1 - sigmoid(x)));
  }
  return 1;
}

/// Calls body(activation) with a constant argument, so that the branch is taken once and not for every element.
template <class Body>
NIGHTJAR_KERNEL_INLINE void dispatch_constant_activation(Activation activation, const Body& body) {
  switch (activation) {
    case Activation::linear: return body(Activation::linear);
    case Activation::leaky: return body(Activation::leaky);
    case Activation::mish: return body(Activation::mish);
    case Activation::swish: return body(Activation::swish);
    case Activation::logistic: return body(Activation::logistic);
    case Activation::relu: break;
  }
  body(Activation::relu);
}

}  // namespace nightjar
