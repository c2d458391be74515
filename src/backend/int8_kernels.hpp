#pragma once

#include "backend/conv_kernels.hpp"
#include "ops/quantization.hpp"

namespace nightjar {

/// The kernels of INT8 inference. A backend that has them also accepts u8 tensors in max_pool(), and in upsample() with
/// a scale of 1.
class Int8Kernels {
 public:
  virtual ~Int8Kernels() = default;

  /// Like create_inference_conv(), for a convolution that supports_int8_conv(), with the weights of quantize_filter().
  /// Its input is u8. Its residual and its output are each u8 or f32.
  virtual std::unique_ptr<InferenceConv> create_int8_conv(const ConvGeometry& geometry,
                                                          const FoldedConvParams& host_params, Epilogue epilogue,
                                                          const ConvQuantization& quantization, const Tensor& input,
                                                          const Tensor& output) = 0;
  /// Converts f32 to u8.
  virtual void quantize(Quantization quantization, const Tensor& input, const Tensor& output) = 0;
};

}  // namespace nightjar
