#pragma once

#include "ops/tensor.hpp"

namespace nightjar::cpu {

/// Operands of the epilogue: output = post_activation(activation(accumulator + bias) + residual).
struct EpilogueArgs {
  const float* biases = nullptr;  // may be null
  Epilogue activations;
  const float* residual = nullptr;  // may be null, or alias the output
  Index residual_stride = 0;

  static EpilogueArgs from_write_mode(const FloatTensor& output, WriteMode write_mode) {
    return {.residual = write_mode == WriteMode::accumulate ? output.at(0) : nullptr,
            .residual_stride = output.pixel_stride};
  }

  /// Returns the epilogue of the output slice that starts at (`pixel`, `channel`).
  [[nodiscard]] EpilogueArgs offset_by(Index pixel, int channel) const {
    EpilogueArgs shifted = *this;
    if (biases) shifted.biases += channel;
    if (residual) shifted.residual += pixel * residual_stride + channel;
    return shifted;
  }

  /// Whether the epilogue is max(x, x * get_negative_slope()) + residual, which kernels apply in registers.
  [[nodiscard]] bool is_fusable() const {
    return is_piecewise_linear(activations.activation) && activations.post_activation == Activation::linear;
  }
  [[nodiscard]] float get_negative_slope() const {
    return is_fusable() ? compute_activation_derivative(activations.activation, -1) : 1;
  }
};

}  // namespace nightjar::cpu
