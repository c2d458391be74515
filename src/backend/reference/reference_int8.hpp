#pragma once

#include "backend/backend.hpp"

namespace nightjar {

/// Defines the INT8 kernels: they dequantize their operands, run the FP32 kernels of `backend`, and quantize the
/// result.
class ReferenceInt8Kernels final : public Int8Kernels {
 public:
  explicit ReferenceInt8Kernels(Backend& backend) : backend_(backend) {}

  std::unique_ptr<InferenceConv> create_int8_conv(const ConvGeometry& geometry, const FoldedConvParams& host_params,
                                                  Epilogue epilogue, const ConvQuantization& quantization,
                                                  const Tensor& input, const Tensor& output) override;
  void quantize(Quantization quantization, const Tensor& input, const Tensor& output) override;

 private:
  Backend& backend_;
};

/// Calls kernel(input, output) with f32 copies of the u8 tensors, whose elements keep their values.
void run_on_fp32_copies(const Tensor& input, const Tensor& output,
                        const std::function<void(const Tensor&, const Tensor&)>& kernel);

}  // namespace nightjar
