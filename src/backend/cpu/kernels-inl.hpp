// The SIMD kernels, declared once per Highway target. A kernel named like a Backend method has the same contract.
// Tensors are NHWC.

#if defined(NIGHTJAR_CPU_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_KERNELS_INL
#undef NIGHTJAR_CPU_KERNELS_INL
#else
#define NIGHTJAR_CPU_KERNELS_INL
#endif

#include "backend/cpu/activation-inl.hpp"
#include "backend/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

// gemm.cpp

constexpr int max_panel_vectors = block_sizes.max_panel_vectors;

/// The micro-kernel's rows of C: as many as fit in registers beside one row of a B panel of `vector_count` vectors.
constexpr int choose_tile_m(int vector_count) { return block_sizes.tile_m[vector_count - 1]; }

/// Divides the N columns of B into `count` panels, each stored as [K, width]. The last panel is zero-padded.
struct PanelLayout {
  int column_count, count, width;

  explicit PanelLayout(int n)
      : column_count(n),
        count(ceil_div(n, max_panel_vectors * lane_count)),
        width(ceil_div(ceil_div(n, lane_count), count) * lane_count) {}

  [[nodiscard]] int get_valid_columns(int panel) const { return std::min(width, column_count - panel * width); }
  [[nodiscard]] int get_padded_columns() const { return count * width; }
  [[nodiscard]] int get_tile_m() const { return choose_tile_m(width / lane_count); }
  [[nodiscard]] GemmShape make_gemm_shape(Index m, int group_count = 1) const {
    return {.m = m, .n = column_count, .panel_count = count, .tile_m = get_tile_m(), .group_count = group_count};
  }
};

/// The layout of a packed B operand: [panel, get_packed_k(), panel width]. With INT16, each panel ends with an
/// additional row of dequantization scales.
struct PackedMatrixLayout {
  PanelLayout panels;
  int k;
  bool is_int16;

  PackedMatrixLayout(int row_count, int column_count, bool use_int16)
      : panels(column_count), k(row_count), is_int16(use_int16) {}

  /// Whether N is at most half the SIMD width, so that a vector holds two K indices. See narrow_gemm.cpp.
  [[nodiscard]] bool is_narrow() const {
    return HWY_TARGET <= HWY_AVX2 && 2 * panels.column_count <= lane_count && k > 1 && !is_int16;
  }
  [[nodiscard]] int get_packed_k() const { return is_int16 || is_narrow() ? ceil_div(k, 2) : k; }
  [[nodiscard]] Index get_panel_floats() const { return Index{get_packed_k() + (is_int16 ? 1 : 0)} * panels.width; }
  [[nodiscard]] Index get_total_floats() const { return panels.count * get_panel_floats(); }
  /// Whether it is small enough to stay in a core's cache.
  [[nodiscard]] bool fits_in_cache() const { return get_total_floats() <= block_sizes.cached_weight_floats; }
  /// The row stride of the quantized A operand, in floats. 0 for FP32.
  [[nodiscard]] int get_int16_row_stride() const {
    return is_int16 ? pad_stride(round_up(get_packed_k() + 1, lane_count)) : 0;
  }

  /// Adds a cache line to a stride that is a multiple of 1 KiB, at which rows would map to the same cache sets.
  static int pad_stride(int stride) { return stride % 256 == 0 ? stride + cache_line_floats : stride; }
};

void gemm(const GemmArgs& args);
/// Multiplies the FP32 matrix `args.a` by the panels of `packed_b` in `panel_range`, and writes their columns of
/// `args.c`. `layout` supplies N and K. `scratch` needs args.m * layout.get_int16_row_stride() floats.
/// `is_a_in_scratch` states that the previous call had the same `args.a` and `scratch`.
void gemm_packed(const GemmArgs& args, const PackedMatrixLayout& layout, const float* packed_b, Range panel_range,
                 float* scratch, bool is_a_in_scratch = false);
/// The highest FLOP/s of a GEMM whose operands fit in the L1 cache, summed over all threads.
double measure_peak_flops(CpuContext& context, bool use_int16);

// augmentation.cpp

void render_samples(CpuContext& context, const AugmentationBatch& batch, const FloatTensor& output);

// generic_ops.cpp

void run_generic_op(CpuContext& context, const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                    WriteMode write_mode);

// narrow_gemm.cpp

/// Repacks the FP32 panel `src` [k, lane_count] as [ceil(k / 2), lane_count / 2, 2] for gemm_narrow().
void pack_narrow_panel(const float* src, int k, float* dst);
/// gemm() for a PackedMatrixLayout that is_narrow(). `args.k` is the original K, not the number of pairs.
void gemm_narrow(const GemmArgs& args);

// int16_gemm.cpp

constexpr bool int16_gemm_compiled = HWY_TARGET <= HWY_AVX2;
/// The cost of an INT16 GEMM relative to the same GEMM in FP32.
constexpr double int16_relative_cost = .6;
/// Whether this CPU runs the INT16 GEMM faster than the FP32 one.
bool has_fast_int16();
/// Whether the INT16 speedup exceeds the cost of quantizing a row of `k` elements that is multiplied by `n` columns.
bool is_int16_profitable(int k, int n);
/// Quantizes each row of `src` [m, k] to ceil(k / 2) INT16 pairs followed by the row's dequantization scale.
/// May write up to one vector past the pairs.
void quantize_rows_int16(const float* src, Index src_stride, int m, int k, float* dst, Index dst_stride);
/// Quantizes each column of `src` [k, n] in the same way. `n` is rounded up to whole vectors.
void quantize_columns_int16(const float* src, Index src_stride, int k, int n, float* dst, Index dst_stride);

// packing.cpp

/// The distances in floats between the weights of consecutive channels, kernel indices and vectors of filters.
struct PanelStrides {
  Index channel = 0, kernel_index = 0, vector = lane_count;
};

/// Copies one zero-padded panel of weights.
void pack_weight_panel(const ConvProblem& conv, const WeightView& weights, int group, int panel, float* dst,
                       const PanelStrides& dst_strides);
/// Packs `matrix_count` consecutive matrices. fill_panel(matrix, panel, dst) must write the panel as FP32 [K, width].
void pack_matrices(CpuContext& context, const PackedMatrixLayout& layout, int matrix_count, float* packed,
                   const std::function<void(int, int, float*)>& fill_panel);
/// Split-K reduction: sums `partials` [split_count, group, panel, kernel_index, channel, column] in a fixed order, and
/// adds the result to `grad_weight`, which is in Darknet's layout.
void reduce_partial_wgrads(CpuContext& context, const ConvProblem& conv, const float* partials, int split_count,
                           float* grad_weight);

// elementwise.cpp

/// Applies an epilogue that is not is_fusable() in place. `output` must already include the bias.
void apply_unfused_epilogue(const EpilogueArgs& epilogue, float* output, Index stride, int row_count, int column_count);
void add_activate(CpuContext& context, const FloatTensor& a, const FloatTensor& b, Activation activation,
                  const FloatTensor& output);
void dropout(CpuContext& context, const DropoutMask& mask, const FloatTensor& input, const FloatTensor& output,
             WriteMode write_mode);

// im2col.cpp

/// Writes one row [kernel_index, channel] for each output pixel in `pixels`, `dst_stride` floats apart.
/// May write up to one vector past the end.
void im2col(const ConvProblem& conv, int group, Range pixels, float* dst, Index dst_stride);
/// The same for a u8 `input`. `output` supplies only its shape.
void im2col(const Window& window, const ByteTensor& input, std::uint8_t padding_value, const Tensor& output,
            Range pixels, std::uint8_t* dst, Index dst_stride);

// gemm_conv.cpp

/// The layout of one group's packed weights in the im2col + GEMM algorithm.
PackedMatrixLayout get_gemm_conv_layout(const ConvProblem& conv);
/// The GEMM for `pixels` of one group. Its A is the input, which is correct only for a pointwise convolution.
GemmArgs make_pointwise_gemm_args(const ConvProblem& conv, int group, Range pixels, const EpilogueArgs& epilogue);
CpuConvAlgorithm get_gemm_conv_algorithm();

// gated_conv.cpp

bool is_gating_profitable(const ConvProblem& conv, const OutputGate& gate);
/// InferenceConv::run_gated(), with the packed weights of get_gemm_conv_algorithm().
void run_gated_conv(CpuContext& context, const ConvProblem& conv, const float* packed_weights,
                    const EpilogueArgs& epilogue, const OutputGate& gate);

// gemm_conv_backward.cpp

/// GEMM + col2im, for any stride. `conv.input` is grad_input.
void gemm_conv_dgrad(CpuContext& context, const ConvProblem& conv, const float* weights, WriteMode write_mode);
void gemm_conv_wgrad(CpuContext& context, const ConvProblem& conv, float* grad_weight);

// winograd.cpp

/// With fewer channels or filters, the tile transforms would dominate the cost.
constexpr int min_winograd_channels = 16;

/// Returns the Winograd variant of lowest estimated cost, or nullopt if none applies or im2col + GEMM is cheaper.
std::optional<CpuConvAlgorithm> find_winograd_algorithm(const ConvProblem& conv);

// winograd_gemm.cpp

using WinogradGemm = void (*)(const WinogradGemmArgs&, PrefetchQueue&);
WinogradGemm select_winograd_gemm(const PackedMatrixLayout& layout);

// winograd_backward.cpp

bool is_winograd_wgrad_profitable(const ConvProblem& conv);
void winograd_wgrad(CpuContext& context, const ConvProblem& conv, float* grad_weight);

// inverted_residual.cpp

/// Only the first stage's `conv.input` and the last stage's `conv.output` have data; the other tensors supply shapes.
void run_inverted_residual_block(CpuContext& context, const FusedStage& expand, const FusedStage& depthwise,
                                 const FusedStage& project);

// layer_pair.cpp

bool should_fuse_pair(const LayerPairGeometry& pair, int thread_count);
/// `second` is a max pooling if it has no weights. The tensor between the stages supplies only its shape.
void run_layer_pair(CpuContext& context, const FusedStage& first, const FusedStage& second);

// depthwise.cpp

/// Compile-time kernel size and stride of the common windows. Size 0 selects the generic run-time path.
template <int Size, int Stride>
struct StaticWindow {
  static constexpr int size = Size, stride = Stride;
};

template <class Body>
void dispatch_window(const Window& window, const Body& body) {
  const auto matches_window = [&](int size, int stride) {
    return window.size == size && window.stride == stride && window.dilation == 1;
  };
  if (matches_window(3, 1)) return body(StaticWindow<3, 1>{});
  if (matches_window(3, 2)) return body(StaticWindow<3, 2>{});
  if (matches_window(5, 1)) return body(StaticWindow<5, 1>{});
  if (matches_window(5, 2)) return body(StaticWindow<5, 2>{});
  body(StaticWindow<0, 0>{});
}

/// Computes output row `y` into `output` [W, C]. `input` is one image in a ring buffer: row i is at i % ring_height.
void depthwise_conv_row(const Window& window, const FloatTensor& input, int ring_height, const float* packed_weights,
                        int y, const FloatTensor& output, const EpilogueArgs& epilogue);
CpuConvAlgorithm get_depthwise_algorithm();

// depthwise_backward.cpp

void depthwise_dgrad(CpuContext& context, const ConvProblem& conv, const float* weights, WriteMode write_mode);
void depthwise_wgrad(CpuContext& context, const ConvProblem& conv, float* grad_weight);

// batch_norm.cpp

void batch_norm_forward(CpuContext& context, const BatchNormParams& norm, const FloatTensor& pre_activation,
                        const FloatTensor& output);
void batch_norm_backward(CpuContext& context, const BatchNormParams& norm, const FloatTensor& grad_output,
                         const FloatTensor& pre_activation);

// resample.cpp

/// HostBackend::resize_leading_pixels() for three-channel images.
int resize_leading_rgb_pixels(const ResizeRowParams& row);

void max_pool(CpuContext& context, const Window& window, const Tensor& input, const Tensor& output);
void max_pool_backward(CpuContext& context, const Window& window, const FloatTensor& input, const FloatTensor& output,
                       const FloatTensor& grad_output, const FloatTensor& grad_input);
void upsample(CpuContext& context, float scale, const Tensor& input, const Tensor& output);
void upsample_backward(CpuContext& context, float scale, const FloatTensor& grad_output, const FloatTensor& grad_input);

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
