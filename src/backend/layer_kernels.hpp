#pragma once

#include "ops/dropout_math.hpp"
#include "ops/generic_ops.hpp"
#include "ops/tensor.hpp"

namespace nightjar {

/// The forward and backward passes of all layers except convolutions and detection heads.
class LayerKernels {
 public:
  virtual ~LayerKernels() = default;

  /// output = activation(batch norm or bias of pre_activation). Updates the statistics unless `norm` is frozen.
  virtual void batch_norm_forward(const BatchNormParams& norm, const Tensor& pre_activation, const Tensor& output) = 0;
  /// Overwrites `pre_activation` with its gradient, and accumulates into norm.grad_bias and norm.grad_scale.
  virtual void batch_norm_backward(const BatchNormParams& norm, const Tensor& grad_output,
                                   const Tensor& pre_activation) = 0;

  /// output = activation(a + b). Either input may alias `output`, or be empty, which means zeros.
  virtual void add_activate(const Tensor& a, const Tensor& b, Activation activation, const Tensor& output) = 0;
  /// Serves as both the forward and the backward pass.
  virtual void dropout(const DropoutMask& mask, const Tensor& input, const Tensor& output, WriteMode write_mode) = 0;

  virtual void max_pool(const Window& window, const Tensor& input, const Tensor& output) = 0;
  /// Accumulates each element of `grad_output` into `grad_input` at the first maximum in its window.
  virtual void max_pool_backward(const Window& window, const Tensor& input, const Tensor& output,
                                 const Tensor& grad_output, const Tensor& grad_input) = 0;
  virtual void upsample(float scale, const Tensor& input, const Tensor& output) = 0;
  /// Accumulates into `grad_input`.
  virtual void upsample_backward(float scale, const Tensor& grad_output, const Tensor& grad_input) = 0;

  /// operands.output must not alias an input.
  virtual void apply_generic_op(const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                                WriteMode write_mode) = 0;
};

}  // namespace nightjar
