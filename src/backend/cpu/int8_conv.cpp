// An INT8 convolution: quantizes the weights, selects the algorithm, and folds all scales and offsets into the
// epilogue.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/int8_conv.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/int8-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR
namespace {

struct FilterSummary {
  float scale = 1;
  int sum = 0, magnitude_sum = 0;  // of the quantized weights
};

class Int8Conv final : public CpuInferenceConv {
 public:
  Int8Conv(CpuContext& context, const Int8ConvProblem& conv, const FoldedConvParams& host_params, Epilogue epilogue,
           const ConvQuantization& quantization)
      : context_(&context),
        conv_(conv),
        multipliers_(round_up(conv.output.c, filter_block_width)),
        biases_(multipliers_.size()),
        epilogue_{.activations = epilogue, .quantization = quantization} {
    std::vector<std::int8_t> weights(host_params.weights.size());
    const std::vector<FilterSummary> filters = quantize_filters(host_params, weights);
    Index max_sum = 0;
    for (const FilterSummary& filter : filters)
      max_sum = std::max(max_sum, Index{max_quantized_value} * (filter.magnitude_sum + std::abs(filter.sum)) / 2);
    algorithm_ = try_create_int8_winograd(context, conv, weights, max_sum);
    if (!algorithm_) algorithm_ = create_int8_gemm_conv(context, conv, weights);

    const double input_offset = algorithm_->input_offset - quantization.input.zero_point;
    for (int f = 0; f < conv.output.c; ++f) {
      const double scale = double{quantization.input.scale} * filters[f].scale;
      multipliers_[f] = static_cast<float>(scale / algorithm_->accumulator_factor);
      biases_[f] = static_cast<float>(host_params.biases[f] + scale * input_offset * filters[f].sum);
    }
  }

  void run(const Tensor& input, const Tensor& residual, const Tensor& output) override {
    conv_.input = input;
    conv_.output = epilogue_.output = output;
    epilogue_.residual = residual;
    epilogue_.multipliers = multipliers_.data();
    epilogue_.biases = biases_.data();
    algorithm_->run(*context_, conv_, epilogue_);
  }

  [[nodiscard]] std::unique_ptr<InferenceConv> clone(CpuContext& context) const override {
    auto copy = std::make_unique<Int8Conv>(*this);
    copy->context_ = &context;
    return copy;
  }

 private:
  std::vector<FilterSummary> quantize_filters(const FoldedConvParams& host_params, std::span<std::int8_t> weights) {
    const Index k = conv_.get_gemm_k();
    std::vector<FilterSummary> filters(conv_.output.c);
    context_->parallel_for_ranges(conv_.output.c, std::ssize(weights), [&](Range range) {
      for (Index f = range.begin; f < range.end; ++f) {
        const std::span filter_weights = weights.subspan(f * k, k);
        FilterSummary filter{.scale = quantize_filter(host_params.weights.subspan(f * k, k), host_params.scales[f],
                                                      conv_.window.get_kernel_area(), filter_weights)};
        for (const std::int8_t weight : filter_weights) {
          filter.sum += weight;
          filter.magnitude_sum += std::abs(weight);
        }
        filters[f] = filter;
      }
    });
    return filters;
  }

  CpuContext* context_;
  Int8ConvProblem conv_;
  std::vector<float> multipliers_, biases_;
  Int8Epilogue epilogue_;
  std::shared_ptr<const Int8ConvAlgorithm> algorithm_;
};

}  // namespace

std::unique_ptr<InferenceConv> create_int8_conv(CpuContext& context, const Int8ConvProblem& conv,
                                                const FoldedConvParams& host_params, Epilogue epilogue,
                                                const ConvQuantization& quantization) {
  return std::make_unique<Int8Conv>(context, conv, host_params, epilogue, quantization);
}

#endif
}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
