#pragma once

// The ops of an ExecutionPlan. An op is plain data: the arguments of one Backend call, with a TensorRef for each
// activation or gradient. Its get_operands() declares how it accesses them, which is all that most passes need to know.
// Pointers are to device memory outside the plan, such as parameters.

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "backend/backend.hpp"
#include "ops/heads/head_geometry.hpp"

namespace nightjar {

/// A tensor that has no address yet: a channel slice of one of an ExecutionPlan's buffers.
struct TensorRef {
  int buffer_index = -1, first_channel = 0, channel_count = 0;

  explicit operator bool() const { return buffer_index >= 0; }
  bool operator==(const TensorRef&) const = default;
  [[nodiscard]] TensorRef slice(int channel_offset, int count) const {
    return {.buffer_index = buffer_index, .first_channel = first_channel + channel_offset, .channel_count = count};
  }
};

namespace plan_ops {

enum class Access : std::uint8_t { read, write, read_write };

struct Operand {
  std::string_view name;
  TensorRef ref;
  Access access = Access::read;

  [[nodiscard]] bool is_read() const { return access != Access::write; }
  [[nodiscard]] bool is_written() const { return access != Access::read; }
};

using Operands = std::vector<Operand>;

inline Operand declare_input(std::string_view name, TensorRef ref) { return {.name = name, .ref = ref}; }
inline Operand declare_output(std::string_view name, TensorRef ref, WriteMode write_mode = WriteMode::overwrite) {
  return {.name = name, .ref = ref, .access = write_mode == WriteMode::overwrite ? Access::write : Access::read_write};
}

/// An inference convolution with folded batch norm. `residual` is empty until fuse_residuals() sets it.
struct FoldedConv {
  static constexpr std::string_view name = "folded_conv";
  int layer = no_layer;
  ConvGeometry geometry;
  Epilogue epilogue;
  TensorRef input, residual, output;
  /// Set by quantize_to_int8() if it runs in INT8.
  std::optional<ConvQuantization> quantization;
  /// Set by the Network after the passes, which determine its epilogue and its tensors' layouts.
  InferenceConv* kernel = nullptr;
  /// Set if a detection head is the only reader of `output`.
  std::optional<HeadGeometry> head;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_input("residual", residual), declare_output("output", output)};
  }
};

/// A fused InvertedResidualBlock. The tensors between its convolutions are not operands, so they get no memory.
struct InvertedResidual {
  static constexpr std::string_view name = "inverted_residual";
  std::vector<FoldedConv> convs;  // [expand,] depthwise [, project]
  int depthwise_index = 0;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", convs.front().input), declare_input("residual", convs.back().residual),
            declare_output("output", convs.back().output)};
  }
};

/// A training convolution with its batch norm or bias. `residual` is empty until fuse_residuals() sets it.
struct ConvBatchNorm {
  static constexpr std::string_view name = "conv_batch_norm";
  ConvGeometry geometry;
  const float* weights = nullptr;
  BatchNormParams norm;
  TensorRef input, residual, pre_activation, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_input("residual", residual),
            declare_output("pre_activation", pre_activation), declare_output("output", output)};
  }
};

struct ConvDgrad {
  static constexpr std::string_view name = "conv_dgrad";
  ConvGeometry geometry;
  const float* weights = nullptr;
  TensorRef grad_output, grad_input;
  WriteMode write_mode = WriteMode::overwrite;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("grad_output", grad_output), declare_output("grad_input", grad_input, write_mode)};
  }
};

struct ConvWgrad {
  static constexpr std::string_view name = "conv_wgrad";
  ConvGeometry geometry;
  TensorRef input, grad_output;
  float* grad_weight = nullptr;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_input("grad_output", grad_output)};
  }
};

struct BatchNormForward {
  static constexpr std::string_view name = "batch_norm";
  BatchNormParams norm;
  TensorRef pre_activation, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("pre_activation", pre_activation), declare_output("output", output)};
  }
};

/// Overwrites `pre_activation` with its gradient.
struct BatchNormBackward {
  static constexpr std::string_view name = "batch_norm_backward";
  BatchNormParams norm;
  TensorRef grad_output, pre_activation;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("grad_output", grad_output),
            {.name = "pre_activation", .ref = pre_activation, .access = Access::read_write}};
  }
};

/// output = activation(a + b). An empty input is treated as zeros.
struct AddActivate {
  static constexpr std::string_view name = "add_activate";
  TensorRef a, b;
  Activation activation = Activation::linear;
  TensorRef output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("a", a), declare_input("b", b), declare_output("output", output)};
  }
};

/// Copies one input of a concatenation, from `source_layer`, to its slice of the result. See eliminate_copies().
struct ConcatCopy {
  static constexpr std::string_view name = "concat_copy";
  int source_layer = no_layer;
  TensorRef input, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_output("output", output)};
  }
};

/// Converts `input` to the dtype of `output`, which is a whole buffer. See eliminate_copies().
struct Cast {
  static constexpr std::string_view name = "cast";
  TensorRef input, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_output("output", output)};
  }
};

/// Converts f32 to u8.
struct Quantize {
  static constexpr std::string_view name = "quantize";
  Quantization quantization;
  TensorRef input, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_output("output", output)};
  }
};

/// Serves as both the forward and the backward pass.
struct ApplyDropout {
  static constexpr std::string_view name = "dropout";
  DropoutMask mask;
  TensorRef input, output;
  WriteMode write_mode = WriteMode::overwrite;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_output("output", output, write_mode)};
  }
};

struct MaxPoolForward {
  static constexpr std::string_view name = "max_pool";
  Window window;
  TensorRef input, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_output("output", output)};
  }
};

/// A fused LayerPair. The tensor between its layers is not an operand, so it gets no memory.
struct LayerPair {
  static constexpr std::string_view name = "layer_pair";
  FoldedConv first;
  std::variant<FoldedConv, MaxPoolForward> second;

  [[nodiscard]] Operands get_operands() const {
    Operands operands = std::visit([](const auto& op) { return op.get_operands(); }, second);
    operands.front().ref = first.input;
    return operands;
  }
};

struct MaxPoolBackward {
  static constexpr std::string_view name = "max_pool_backward";
  Window window;
  TensorRef input, output, grad_output, grad_input;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_input("output", output), declare_input("grad_output", grad_output),
            declare_output("grad_input", grad_input, WriteMode::accumulate)};
  }
};

struct UpsampleForward {
  static constexpr std::string_view name = "upsample";
  float scale = 1;
  TensorRef input, output;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("input", input), declare_output("output", output)};
  }
};

struct UpsampleBackward {
  static constexpr std::string_view name = "upsample_backward";
  float scale = 1;
  TensorRef grad_output, grad_input;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("grad_output", grad_output), declare_output("grad_input", grad_input, WriteMode::accumulate)};
  }
};

/// `b` is empty for a unary op.
struct Generic {
  generic_ops::Op op;
  TensorRef a, b, output;
  WriteMode write_mode = WriteMode::overwrite;

  [[nodiscard]] Operands get_operands() const {
    return {declare_input("a", a), declare_input("b", b), declare_output("output", output, write_mode)};
  }
};

/// Broadcasts `values`, one per channel, to every pixel of `output`.
struct BroadcastParameter {
  static constexpr std::string_view name = "broadcast_parameter";
  float* values = nullptr;
  TensorRef output;

  [[nodiscard]] Operands get_operands() const { return {declare_output("output", output)}; }
};

/// Accumulates the sum of each channel of `grad_output` into `grad_values`.
struct BroadcastParameterBackward {
  static constexpr std::string_view name = "broadcast_parameter_backward";
  TensorRef grad_output;
  float* grad_values = nullptr;

  [[nodiscard]] Operands get_operands() const { return {declare_input("grad_output", grad_output)}; }
};

/// The loss of a detector. It reads the logits of all heads, and writes their gradients and one LossSums per image.
struct DetectionLoss {
  static constexpr std::string_view name = "detection_loss";

  struct Head {
    int layer = no_layer;
    YoloLossParams params;
    TensorRef logits, grad_logits;
    LossSums* loss_sums = nullptr;
  };
  std::vector<Head> heads;

  [[nodiscard]] Operands get_operands() const {
    Operands operands;
    for (const Head& head : heads) {
      operands.push_back(declare_input("logits", head.logits));
      operands.push_back(declare_output("grad_logits", head.grad_logits));
    }
    return operands;
  }
};

/// Writes each image's loss to its LossSums::score_grad_squares. The gradient is a separate Generic op.
struct ClassifierLoss {
  static constexpr std::string_view name = "classifier_loss";
  generic_ops::ClassificationLoss params;
  TensorRef scores;
  LossSums* loss_sums = nullptr;

  [[nodiscard]] Operands get_operands() const { return {declare_input("scores", scores)}; }
};

using Op = std::variant<FoldedConv, InvertedResidual, LayerPair, ConvBatchNorm, ConvDgrad, ConvWgrad, BatchNormForward,
                        BatchNormBackward, AddActivate, ConcatCopy, Cast, Quantize, ApplyDropout, MaxPoolForward,
                        MaxPoolBackward, UpsampleForward, UpsampleBackward, Generic, BroadcastParameter,
                        BroadcastParameterBackward, DetectionLoss, ClassifierLoss>;

}  // namespace plan_ops
}  // namespace nightjar
