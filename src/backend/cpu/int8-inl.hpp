// The INT8 kernels, declared once per Highway target. The scalar target has none.

#if defined(NIGHTJAR_CPU_INT8_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_INT8_INL
#undef NIGHTJAR_CPU_INT8_INL
#else
#define NIGHTJAR_CPU_INT8_INL
#endif

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR

using IntVec = hn::Vec<hn::RebindToSigned<FloatTag>>;

/// Weights are stored in panels of two vectors of filters. A filter block is two panels, so its outputs for one pixel
/// are one vector of bytes.
constexpr int integer_panel_width = 2 * lane_count, filter_block_width = 2 * integer_panel_width;

/// The number of panels in the filter block that starts at `first_filter`.
inline int count_block_panels(int filter_count, int first_filter) {
  return filter_count - first_filter > integer_panel_width ? 2 : 1;
}

// integer_gemm.cpp

/// C [m, panel_count * integer_panel_width] = A [m, k] * B, modulo 2^32. An element of A or B is a 32-bit word that
/// holds four 8-bit values or two 16-bit values with consecutive K indices.
struct IntegerGemmArgs {
  const std::byte* a = nullptr;
  Index a_stride = 0;               // in bytes
  const std::int32_t* b = nullptr;  // [panel, k, integer_panel_width]
  std::int32_t* c = nullptr;        // must have capacity for round_up(m, 4) rows
  Index c_stride = 0;               // in words
  int m = 0, k = 0, panel_count = 1;
  /// Memory that a later GEMM reads, prefetched during this one.
  std::span<const std::byte> prefetch_range;
};

/// The fastest implementation of an integer GEMM on this CPU.
struct IntegerGemm {
  void (*run)(const IntegerGemmArgs&);
  int k_granularity;  // IntegerGemmArgs::k must be a multiple of it
  int a_zero_point;   // is subtracted from each value of A
  double cost;        // of one multiply-add, relative to FP32
};

/// A is u8, and B holds the weights of quantize_filter().
IntegerGemm select_int8_gemm();
/// A and B are INT16.
IntegerGemm select_int16_gemm();

// requantize.cpp

/// output = post_activation(activation(accumulator * multiplier + bias) + residual). `multipliers` and `biases` are
/// padded to whole filter blocks.
struct Int8Epilogue {
  const float *multipliers = nullptr, *biases = nullptr;
  Epilogue activations;
  ConvQuantization quantization;
  Tensor residual, output;
};

/// Applies `epilogue` to `accumulators` [pixels.size(), filter_block_width], and writes the filter block that starts
/// at `first_filter`.
void requantize(const Int8Epilogue& epilogue, const std::int32_t* accumulators, Range pixels, int first_filter);
void quantize(CpuContext& context, Quantization quantization, const FloatTensor& input, const ByteTensor& output);

// int8_conv.cpp

struct Int8ConvProblem {
  Window window;
  ByteTensor input;
  Tensor output;
  std::uint8_t padding_value = 0;  // the input's zero point

  [[nodiscard]] int get_gemm_k() const { return input.c * window.get_kernel_area(); }
};

/// An algorithm that holds its packed weights. Its accumulators are
/// accumulator_factor * sum((input - input_offset) * weight), exactly.
class Int8ConvAlgorithm {
 public:
  Int8ConvAlgorithm(int factor, int offset) : accumulator_factor(factor), input_offset(offset) {}
  virtual ~Int8ConvAlgorithm() = default;
  virtual void run(CpuContext& context, const Int8ConvProblem& conv, const Int8Epilogue& epilogue) const = 0;

  const int accumulator_factor, input_offset;
};

std::unique_ptr<InferenceConv> create_int8_conv(CpuContext& context, const Int8ConvProblem& conv,
                                                const FoldedConvParams& host_params, Epilogue epilogue,
                                                const ConvQuantization& quantization);

// int8_gemm_conv.cpp and int8_winograd.cpp. `weights` is [filter, kernel_index, channel].

std::unique_ptr<Int8ConvAlgorithm> create_int8_gemm_conv(CpuContext& context, const Int8ConvProblem& conv,
                                                         std::span<const std::int8_t> weights);
/// `max_sum` bounds the magnitude of sum(input * weight). Returns null if Winograd does not apply, or is slower.
std::unique_ptr<Int8ConvAlgorithm> try_create_int8_winograd(CpuContext& context, const Int8ConvProblem& conv,
                                                            std::span<const std::int8_t> weights, Index max_sum);

#endif
}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
