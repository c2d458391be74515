#pragma once

// The activations that run as a separate op. Their ONNX subgraphs are in export/onnx_export.cpp.

#include <cmath>
#include <cstdint>

#include "ops/activation.hpp"

namespace nightjar {

/// The elementwise ones have Darknet's names; UnfusedActivationMath::evaluate() defines them.
enum class UnfusedActivation : std::uint8_t {
  relu6,
  relie,
  ramp,
  elu,
  selu,
  tanh,
  loggy,
  hardtan,
  lhtan,
  plse,
  stair,
  gelu,
  hard_mish,
  normalize_relu,
  normalize_exp,
  normalize_softmax,
  normalize_clamped  // as normalize_relu, but inputs are clamped to at least 0.001
};

constexpr Named<UnfusedActivation> elementwise_activations[] = {
    {.name = "relu6", .value = UnfusedActivation::relu6},
    {.name = "relie", .value = UnfusedActivation::relie},
    {.name = "ramp", .value = UnfusedActivation::ramp},
    {.name = "elu", .value = UnfusedActivation::elu},
    {.name = "selu", .value = UnfusedActivation::selu},
    {.name = "tanh", .value = UnfusedActivation::tanh},
    {.name = "loggy", .value = UnfusedActivation::loggy},
    {.name = "hardtan", .value = UnfusedActivation::hardtan},
    {.name = "lhtan", .value = UnfusedActivation::lhtan},
    {.name = "plse", .value = UnfusedActivation::plse},
    {.name = "stair", .value = UnfusedActivation::stair},
    {.name = "gelu", .value = UnfusedActivation::gelu},
    {.name = "hard_mish", .value = UnfusedActivation::hard_mish},
};

/// These divide each channel by a sum over the pixel's channels. So does normalize_clamped, which only a weighted
/// [shortcut] selects.
constexpr Named<UnfusedActivation> normalizing_activations[] = {
    {.name = "normalize_channels", .value = UnfusedActivation::normalize_relu},
    {.name = "normalize_channels_softmax", .value = UnfusedActivation::normalize_exp},
    {.name = "normalize_channels_softmax_maxval", .value = UnfusedActivation::normalize_softmax},
};

constexpr bool is_elementwise(UnfusedActivation activation) {
  for (const auto& entry : elementwise_activations)
    if (entry.value == activation) return true;
  return false;
}

/// GELU's tanh approximation is x / 2 * (1 + tanh(linear coefficient * x + cubic coefficient * x^3)).
constexpr float gelu_linear_coefficient = .797885F, gelu_cubic_coefficient = .035677F;
constexpr float selu_scale = 1.0507F, selu_alpha = 1.6732F;

struct ActivationResult {
  float value, derivative;
};

/// Value and derivative of an elementwise UnfusedActivation. If `needs_exp`, the caller computes the exponential, so
/// that it can use a vectorized exp.
template <UnfusedActivation Kind>
struct UnfusedActivationMath {
  static_assert(is_elementwise(Kind));

  static constexpr bool needs_exp = Kind == UnfusedActivation::elu || Kind == UnfusedActivation::selu ||
                                    Kind == UnfusedActivation::tanh || Kind == UnfusedActivation::loggy ||
                                    Kind == UnfusedActivation::gelu;

  NIGHTJAR_HOST_DEVICE static float get_exp_argument(float x) {
    if (Kind == UnfusedActivation::gelu) return -2 * x * (gelu_linear_coefficient + gelu_cubic_coefficient * x * x);
    return Kind == UnfusedActivation::tanh ? -2 * x : Kind == UnfusedActivation::loggy ? -x : x;
  }

  /// `exp_value` is exp(get_exp_argument(x)).
  NIGHTJAR_HOST_DEVICE static ActivationResult evaluate(float x, float exp_value) {
    const float sigmoid_value = 1 / (1 + exp_value);
    const float sigmoid_derivative = sigmoid_value * (1 - sigmoid_value);
    switch (Kind) {
      case UnfusedActivation::relu6: return leaky_clamp(x, 0, 6, 0);
      case UnfusedActivation::hardtan: return leaky_clamp(x, -1, 1, 0);
      case UnfusedActivation::lhtan: return leaky_clamp(x, 0, 1, .001F);
      case UnfusedActivation::relie: return leaky_clamp(x, 0, INFINITY, .01F);
      case UnfusedActivation::ramp: return {.value = max(x, 0.F) + .1F * x, .derivative = x > 0 ? 1.1F : .1F};
      case UnfusedActivation::plse:
        return {.value = leaky_clamp(x, -4, 4, .08F).value / 8 + .5F,
                .derivative = leaky_clamp(x, -4, 4, .08F).derivative / 8};
      case UnfusedActivation::elu: return {.value = x >= 0 ? x : exp_value - 1, .derivative = x >= 0 ? 1 : exp_value};
      case UnfusedActivation::selu:
        return {.value = selu_scale * (x >= 0 ? x : selu_alpha * (exp_value - 1)),
                .derivative = selu_scale * (x >= 0 ? 1 : selu_alpha * exp_value)};
      case UnfusedActivation::tanh: return {.value = 2 * sigmoid_value - 1, .derivative = 4 * sigmoid_derivative};
      case UnfusedActivation::loggy: return {.value = 2 * sigmoid_value - 1, .derivative = 2 * sigmoid_derivative};
      case UnfusedActivation::gelu:
        return {.value = x * sigmoid_value,
                .derivative = sigmoid_value + sigmoid_derivative * x * 2 *
                                                  (gelu_linear_coefficient + 3 * gelu_cubic_coefficient * x * x)};
      case UnfusedActivation::hard_mish:
        return {.value = x > 0 ? x : x > -2 ? x * x / 2 + x : 0, .derivative = x > 0 ? 1 : x > -2 ? x + 1 : 0};
      case UnfusedActivation::stair: return evaluate_stair(x);
      case UnfusedActivation::normalize_relu:
      case UnfusedActivation::normalize_exp:
      case UnfusedActivation::normalize_softmax:
      case UnfusedActivation::normalize_clamped: break;  // not elementwise
    }
    return {};
  }

 private:
  NIGHTJAR_HOST_DEVICE static ActivationResult evaluate_stair(float x) {
    const float step_index = floorf(x / 2);
    const float ramp_offset = x - 2 * step_index - 1;
    return {.value = step_index + max(ramp_offset, 0.F), .derivative = ramp_offset > 0 ? 1.F : 0.F};
  }

  /// The identity on [low, high], continued with `outer_slope` outside that range.
  NIGHTJAR_HOST_DEVICE static ActivationResult leaky_clamp(float x, float low, float high, float outer_slope) {
    const float clamped_x = clamp(x, low, high);
    return {.value = clamped_x + outer_slope * (x - clamped_x), .derivative = x > low && x < high ? 1 : outer_slope};
  }
};

}  // namespace nightjar
