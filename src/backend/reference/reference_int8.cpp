#include "backend/reference/reference_int8.hpp"

#include <vector>

namespace nightjar {
namespace {

/// A dense f32 copy of a u8 tensor. For an f32 or empty tensor, it is that tensor itself.
class DequantizedTensor {
 public:
  DequantizedTensor(const Tensor& tensor, Quantization quantization)
      : original_(tensor), view_(tensor), quantization_(quantization) {
    if (tensor.dtype != DataType::u8) return;
    for (Index pixel = 0; pixel < tensor.get_pixel_count(); ++pixel)
      for (const std::uint8_t element : std::span(ByteTensor(tensor).at(pixel), tensor.c))
        values_.push_back(quantization.dequantize(element));
    view_.data = values_.data();
    view_.dtype = DataType::f32;
    view_.pixel_stride = tensor.c;
  }

  [[nodiscard]] const Tensor& get_view() const { return view_; }

  void write_back() const {
    for (Index i = 0; i < std::ssize(values_); ++i)
      ByteTensor(original_).at(i / view_.c)[i % view_.c] = quantization_.quantize(values_[i]);
  }

 private:
  Tensor original_, view_;
  Quantization quantization_;
  std::vector<float> values_;
};

class ReferenceInt8Conv final : public InferenceConv {
 public:
  ReferenceInt8Conv(std::unique_ptr<InferenceConv> fp32_conv, const ConvQuantization& quantization)
      : fp32_conv_(std::move(fp32_conv)), quantization_(quantization) {}

  void run(const Tensor& input, const Tensor& residual, const Tensor& output) override {
    const DequantizedTensor result(output, quantization_.output);
    fp32_conv_->run(DequantizedTensor(input, quantization_.input).get_view(),
                    DequantizedTensor(residual, quantization_.residual).get_view(), result.get_view());
    result.write_back();
  }

 private:
  std::unique_ptr<InferenceConv> fp32_conv_;
  ConvQuantization quantization_;
};

}  // namespace

std::unique_ptr<InferenceConv> ReferenceInt8Kernels::create_int8_conv(const ConvGeometry& geometry,
                                                                      const FoldedConvParams& host_params,
                                                                      Epilogue epilogue,
                                                                      const ConvQuantization& quantization,
                                                                      const Tensor& input, const Tensor& output) {
  const QuantizedWeights quantized =
      quantize_weights(host_params.weights, host_params.scales, geometry.window.get_kernel_area());
  const std::vector<float> weights(std::from_range, quantized.values);
  return std::make_unique<ReferenceInt8Conv>(
      backend_.create_inference_conv(geometry,
                                     {.weights = weights, .scales = quantized.scales, .biases = host_params.biases},
                                     epilogue, input, output),
      quantization);
}

void ReferenceInt8Kernels::quantize(Quantization quantization, const Tensor& input, const Tensor& output) {
  for (Index pixel = 0; pixel < input.get_pixel_count(); ++pixel)
    for (int c = 0; c < input.c; ++c)
      ByteTensor(output).at(pixel)[c] = quantization.quantize(FloatTensor(input).at(pixel)[c]);
}

void run_on_fp32_copies(const Tensor& input, const Tensor& output,
                        const std::function<void(const Tensor&, const Tensor&)>& kernel) {
  const DequantizedTensor result(output, {});
  kernel(DequantizedTensor(input, {}).get_view(), result.get_view());
  result.write_back();
}

}  // namespace nightjar
