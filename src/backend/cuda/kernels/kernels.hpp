#pragma once

// Kernel launchers, defined in the .cu files. nvcc compiles this header, so it is C++20. Tensors are NHWC.
// dgrad is the gradient of a convolution's input, and wgrad is the gradient of its weights.

#include <cuda_runtime_api.h>

#include <span>

#include "ops/averaging_math.hpp"
#include "ops/dropout_math.hpp"
#include "ops/generic_ops.hpp"
#include "ops/heads/loss_params.hpp"
#include "ops/optimizer_math.hpp"
#include "ops/resample_math.hpp"

namespace nightjar::cuda {

/// Kernels report through this that a stored value exceeded the FP16 range.
struct OverflowMonitor {
  int* first_layer = nullptr;  // device memory: the lowest index of a layer that overflowed
  int* host_flag = nullptr;    // pinned host memory, so reading it needs no transfer: set to 1 on any overflow
  int current_layer = 0;
};

/// The stream and device properties that a kernel launch needs.
class LaunchContext {
 public:
  virtual ~LaunchContext() = default;
  /// Called after every launch with its `status`. May throw.
  virtual void check_launch(const char* kernel_name, cudaError_t status) = 0;

  cudaStream_t stream = nullptr;
  int sm_count = 1;
  int architecture = 0;             // the compilation target of the running code: 86 for sm_86
  bool is_hopper = false;           // whether that target is sm_90a
  int max_shared_memory_bytes = 0;  // per thread block
  OverflowMonitor overflow_monitor;
};

/// Device memory for split-K partial sums. Kernels use at most `capacity` floats.
struct PartialSumBuffer {
  float* data = nullptr;
  Index capacity = 0;
};

/// Global memory for reductions across thread blocks. It is all zeros between operations: the last block that uses an
/// entry resets it.
struct ReductionWorkspace {
  /// Blocks accumulate into one of several replicas of `channel_sums`, which reduces atomic contention.
  static constexpr int replica_count = 4;
  static constexpr int min_counter_count = 1024;

  int* counters = nullptr;         // at least max(channel count, min_counter_count) arrival counters
  double* channel_sums = nullptr;  // [replica_count, 2, C]
};

/// One implicit GEMM of a convolution: an h x w grid of output positions, and the inputs that each one reads. Forward
/// and wgrad have one phase. A stride-s dgrad has one for each (y mod s, x mod s), since each of those uses a different
/// subset of the kernel positions.
struct ConvPhase {
  int h = 0, w = 0;
  int kernel_h = 0, kernel_w = 0;
  // For grid position y, kernel position kernel_y reads row y * input_stride + input_offset_y + kernel_y * dilation,
  // and the result goes to row y * output_stride + output_offset_y. Likewise for x. dilation is negative in dgrad.
  int input_stride = 1, input_offset_y = 0, input_offset_x = 0, dilation = 1;
  int output_stride = 1, output_offset_y = 0, output_offset_x = 0;

  // Maps the phase's kernel positions to indices in the full kernel; see get_kernel_index().
  int first_kernel_index = 0, kernel_index_stride_y = 0, kernel_index_stride_x = 1;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_kernel_area() const { return kernel_h * kernel_w; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_kernel_index(int kernel_y, int kernel_x) const {
    return first_kernel_index + kernel_y * kernel_index_stride_y + kernel_x * kernel_index_stride_x;
  }
};

/// output = post_activation(activation(accumulator * scale + bias) + residual). Each part is optional.
struct ConvEpilogue {
  const float* scales = nullptr;
  const float* biases = nullptr;
  Epilogue activations;
  Tensor residual;
};

/// The FP16 values in a 16-byte vector. The innermost axis of packed weights is zero-padded to a multiple of this.
constexpr int channels_per_vector = 8;

enum class PackedLayout : std::uint8_t {
  channels_last,  // [group, filter, kernel index, padded channel] (KRSC), for the GEMM kernels and cuDNN
  filters_last,   // [group, kernel index, channel, padded filter] (RSCK), for the direct and depthwise kernels
};

struct PackedWeights {
  void* data = nullptr;
  DataType dtype = DataType::f32;
  PackedLayout layout = PackedLayout::channels_last;
  int group_count = 1, filter_count = 0, channel_count = 0, kernel_area = 0;  // filters and channels per group

  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_padded_channel_count() const {
    return layout == PackedLayout::channels_last ? round_up(channel_count, channels_per_vector) : channel_count;
  }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_padded_filter_count() const {
    return layout == PackedLayout::filters_last ? round_up(filter_count, channels_per_vector) : filter_count;
  }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Index get_element_count() const {
    return Index{group_count} * get_padded_filter_count() * kernel_area * get_padded_channel_count();
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE Index get_offset(int group, int filter, int kernel_index, int channel) const {
    return layout == PackedLayout::channels_last
               ? ((Index{group} * filter_count + filter) * kernel_area + kernel_index) * get_padded_channel_count() +
                     channel
               : ((Index{group} * kernel_area + kernel_index) * channel_count + channel) * get_padded_filter_count() +
                     filter;
  }
};

/// Describes the conversion of FP32 weights in Darknet's layout, read with the given strides, to `packed`.
struct WeightPackParams {
  const float* source = nullptr;  // null packs zeros
  Index group_stride = 0, filter_stride = 0, channel_stride = 0;
  PackedWeights packed;
  int first_block = 0;  // in a table: the sum of get_packing_block_count() over the preceding entries
};

/// The operands that all phases of a convolution share. In dgrad, `input` is grad_output and `output` is grad_input.
struct ConvOperands {
  Tensor input, output;
  PackedWeights weights;
  ConvEpilogue epilogue;
};

// conv_fp32.cu: FP32 implicit GEMM. Tensors and weights may be FP16 or FP32, with any alignment.

void launch_fp32_conv(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase);
/// `conv.output` holds grad_output. Writes split-K partial gradients to `partial_sums`, each in FP32 and in the layout
/// of `conv.weights`, and returns their count.
int launch_fp32_wgrad(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase,
                      PartialSumBuffer partial_sums);

// conv_tensor_core.cu, wgrad_tensor_core.cu: implicit GEMM on tensor cores. The tensors that are GEMM operands must be
// FP16, and each channel group must be 16-byte aligned in every pixel.

/// Launch configuration of a tensor-core implicit GEMM.
struct GemmConfig {
  int tile_m = 0, tile_n = 0;  // thread block tile
  int stage_count = 1;         // shared-memory pipeline depth
  int split_k = 1;             // thread blocks that share the K range of one tile
  bool use_tma = false;        // sm_90 only; otherwise operands are loaded with cp.async, or synchronously on sm_75
};

/// The K extent of one pipeline stage.
constexpr int tile_k = 64;
constexpr int max_stage_count = 8;

NIGHTJAR_HOST_DEVICE constexpr int get_stage_bytes(int tile_m, int tile_n) { return (tile_m + tile_n) * tile_k * 2; }

/// Forward or dgrad. `compute_bn_stats`, which requires an empty epilogue, requests that each output channel's sum and
/// sum of squares be added to `reduction`. Returns whether they were.
bool launch_tensor_core_conv(LaunchContext& context, const ConvOperands& conv, std::span<const ConvPhase> phases,
                             const GemmConfig& config, float* partial_sums, ReductionWorkspace reduction,
                             bool compute_bn_stats);
/// Like launch_fp32_wgrad(). Writes at most `config.split_k` partial gradients.
int launch_tensor_core_wgrad(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase,
                             const GemmConfig& config, float* partial_sums);

// conv_direct.cu

/// For first layers, whose few input channels would leave GEMM tiles mostly padding.
void launch_direct_conv(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase);
/// `conv.weights` has one group, one channel, and one filter for each channel of the tensor.
void launch_depthwise_conv(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase);
/// Like launch_fp32_wgrad().
int launch_depthwise_wgrad(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase,
                           PartialSumBuffer partial_sums);
/// Applies `epilogue` in place to the output of a cuDNN convolution.
void launch_epilogue(LaunchContext& context, const ConvEpilogue& epilogue, const Tensor& pre_activation);
/// Fails if this build has no code for the current device. `attributes.ptxVersion` is the running code's architecture.
cudaError_t probe_kernel(cudaFuncAttributes& attributes);

// weight_packing.cu

void launch_weight_packing(LaunchContext& context, const WeightPackParams& pack_params);
int get_packing_block_count(const PackedWeights& packed);
/// Packs every entry of `table`, which is in device memory, in one launch.
void launch_weight_packing(LaunchContext& context, const WeightPackParams* table, int entry_count, int block_count);
/// Sums the `split_count` consecutive FP32 partial gradients in `packed`, and adds the result to `grad_weight`, which
/// has Darknet's layout.
void launch_wgrad_reduction(LaunchContext& context, const PackedWeights& packed, int split_count, float* grad_weight);

// The remaining launchers implement the corresponding methods of Backend.

// batch_norm.cu

/// Only the statistics kernel of launch_batch_norm(), for autotuning.
void launch_bn_stats(LaunchContext& context, const Tensor& pre_activation, ReductionWorkspace reduction);
/// `has_bn_stats` means that launch_tensor_core_conv() has already added the channel sums to `reduction`.
void launch_batch_norm(LaunchContext& context, const BatchNormParams& norm, const Tensor& pre_activation,
                       const Tensor& residual, const Tensor& output, ReductionWorkspace reduction, bool has_bn_stats);
void launch_batch_norm_backward(LaunchContext& context, const BatchNormParams& norm, const Tensor& grad_output,
                                const Tensor& pre_activation, ReductionWorkspace reduction);

// tensor_ops.cu

void launch_add_activate(LaunchContext& context, const Tensor& a, const Tensor& b, Activation activation,
                         const Tensor& output);
void launch_dropout(LaunchContext& context, const DropoutMask& mask, const Tensor& input, const Tensor& output,
                    WriteMode write_mode);
void launch_max_pool(LaunchContext& context, const Window& window, const Tensor& input, const Tensor& output);
/// `argmax` is a scratch tensor of the output's shape. Its dtype must represent every kernel index exactly.
void launch_max_pool_backward(LaunchContext& context, const Window& window, const Tensor& input, const Tensor& argmax,
                              const Tensor& grad_output, const Tensor& grad_input);
void launch_upsample(LaunchContext& context, float scale, const Tensor& input, const Tensor& output);
void launch_upsample_backward(LaunchContext& context, float scale, const Tensor& grad_output, const Tensor& grad_input);
void launch_generic_op(LaunchContext& context, const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                       WriteMode write_mode);

// tensor_io.cu

/// `image` is in device memory.
void launch_image_resize(LaunchContext& context, const ImageView& image, const Rect& content_rect,
                         const Tensor& output);
void launch_nhwc_to_nchw(LaunchContext& context, const Tensor& input, float* nchw);
/// Writes is_candidate [prediction count], and each candidate's row of attributes [prediction count, attribute_count].
void launch_candidate_search(LaunchContext& context, const Tensor& head, int attribute_count, int objectness_index,
                             float raw_threshold, std::uint8_t* is_candidate, float* attributes);

// training.cu

/// The maximum number of thread blocks per image. Each one writes a LossSums to `partial_sums`.
constexpr int max_loss_blocks = 64;
void launch_yolo_loss(LaunchContext& context, const YoloLossParams& loss, const Tensor& input, const Tensor& grad_input,
                      LossSums* partial_sums, LossSums* loss_sums);
void launch_optimizer_step(LaunchContext& context, const OptimizerParams& optimizer, const ParameterSegment* segments,
                           int segment_count, const OptimizerBuffers& buffers);
void launch_averaging_op(LaunchContext& context, AveragingOp op, const AveragingBuffers& buffers);

}  // namespace nightjar::cuda
