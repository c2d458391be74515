#pragma once

#include <memory>
#include <span>

#include "ops/tensor.hpp"

namespace nightjar {

/// Convolution parameters in host memory with batch norm folded in.
/// Output channel f is scales[f] * conv(weights[f], input) + biases[f].
struct FoldedConvParams {
  std::span<const float> weights, scales, biases;
};

/// A pixel passes if any of its channels first_channel + i * channel_stride exceeds `threshold`. For a detection head,
/// these are the objectness of each anchor.
struct OutputGate {
  int first_channel = 0, channel_stride = 1;
  float threshold = 0;
};

/// A convolution with constant weights, packed in the layout that its backend runs fastest.
class InferenceConv {
 public:
  virtual ~InferenceConv() = default;
  /// `residual` may be empty.
  virtual void run(const Tensor& input, const Tensor& residual, const Tensor& output) = 0;
  /// Like run(), but for a pixel that does not pass `gate`, it may leave all but the gate's channels unwritten.
  virtual void run_gated(const Tensor& input, const Tensor& output, const OutputGate& /*gate*/) {
    run(input, {}, output);
  }
};

/// A convolution whose `weights`, in device memory, are updated by the optimizer.
struct TrainableConv {
  ConvGeometry geometry;
  int channel_count = 0, filter_count = 0;
  const float* weights = nullptr;

  [[nodiscard]] bool is_depthwise() const { return geometry.is_depthwise(channel_count, filter_count); }
};

/// An inverted residual (MBConv) block: 1x1 `expand`, `depthwise`, 1x1 `project`. One of the 1x1 convolutions may be
/// null.
struct InvertedResidualBlock {
  InferenceConv *expand = nullptr, *depthwise = nullptr, *project = nullptr;
};

/// A convolution and the layer that reads its output: another convolution, or max pooling if `second` is null.
struct LayerPair {
  InferenceConv *first = nullptr, *second = nullptr;
  Window pool_window;
};

/// What a backend needs to know to decide whether to fuse a LayerPair.
struct LayerPairGeometry {
  ConvGeometry first, second;
  bool is_second_pooling = false;
  int input_channels = 0;
  Shape intermediate;
  int output_channels = 0;
};

/// Convolutions for inference and training, and their workspace.
class ConvKernels {
 public:
  virtual ~ConvKernels() = default;

  /// Scratch memory that a convolution needs in addition to its tensors and parameters. A network reserves the maximum
  /// over its convolutions.
  [[nodiscard]] virtual std::size_t get_workspace_bytes(const ConvGeometry& geometry, int channel_count,
                                                        int filter_count) const = 0;
  virtual void reserve_workspace(std::size_t byte_count) = 0;

  /// `input` and `output` specify the shapes that it will run with; their data is not accessed.
  virtual std::unique_ptr<InferenceConv> create_inference_conv(const ConvGeometry& geometry,
                                                               const FoldedConvParams& host_params, Epilogue epilogue,
                                                               const Tensor& input, const Tensor& output) = 0;

  /// Lets the backend cache the weights of `convs` in a packed layout. The weights must not change until the next call,
  /// which must pass the same convolutions.
  virtual void repack_weights(std::span<const TrainableConv> /*convs*/) {}
  /// The number of bytes that the backend allocates to train `convs` with packed weights.
  [[nodiscard]] virtual std::size_t get_packed_weight_bytes(std::span<const TrainableConv> /*convs*/) const {
    return 0;
  }

  /// Convolution without bias or activation.
  virtual void conv_forward(const ConvGeometry& geometry, const float* weights, const Tensor& input,
                            const Tensor& output) = 0;
  /// conv_forward() into `pre_activation`, batch_norm_forward() into `output`, then the addition of `residual`, which
  /// may be empty.
  virtual void conv_batch_norm_forward(const ConvGeometry& geometry, const float* weights, const BatchNormParams& norm,
                                       const Tensor& input, const Tensor& pre_activation, const Tensor& residual,
                                       const Tensor& output) = 0;
  virtual void conv_dgrad(const ConvGeometry& geometry, const float* weights, const Tensor& grad_output,
                          const Tensor& grad_input, WriteMode write_mode) = 0;
  /// Accumulates into `grad_weight`.
  virtual void conv_wgrad(const ConvGeometry& geometry, const Tensor& input, const Tensor& grad_output,
                          float* grad_weight) = 0;
};

}  // namespace nightjar
