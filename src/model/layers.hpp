#pragma once

#include <variant>
#include <vector>

#include "base/error.hpp"
#include "ops/ops.hpp"

namespace nightjar {

/// The offsets of a layer's arrays in the flat parameter buffer, which has the order of a .weights file. `biases` is
/// always first, and any array may be empty. `scales`, `running_mean` and `running_var` each have `norm_channel_count`
/// elements.
struct ParameterOffsets {
  Index biases = 0, scales = 0, running_mean = 0, running_var = 0, weights = 0, end = 0;
  Index bias_count = 0, norm_channel_count = 0, weight_count = 0;
};

struct Conv {
  int filters = 1;
  ConvGeometry geometry;
  int padding = 0;  // determines the output size; window.pad_begin is padding * dilation
  bool batch_norm = false;
  Activation activation = Activation::logistic;
  int shared_layer_index = -1;      // the layer whose parameters this one shares, or -1
  bool norm_after_weights = false;  // the .weights order of [connected]
  ParameterOffsets offsets;
};

struct MaxPool {
  Window window;
  int padding = 0;  // sum of both sides
};

/// Splits each input's channels into `groups` slices, and concatenates slice `group_id` of every input.
struct Route {
  int groups = 1, group_id = 0;
};

/// Adds the other inputs to the first. If their channel counts differ, only the common leading channels are added.
struct Shortcut {
  Activation activation = Activation::linear;
};

struct Upsample {
  int stride = 2;
  float scale = 1;
};

struct Dropout {
  float probability = .2F;
};

enum class NmsKind : std::uint8_t { standard, greedy, diou };

/// [yolo], [Gaussian_yolo] or [region].
struct DetectionHead {
  YoloParams params;
  std::vector<Anchor> anchors;
  std::vector<int> mask;
  std::vector<float> class_weights;  // from counters_per_class; empty without it
  NmsKind nms_kind = NmsKind::standard;
  float beta_nms = .6F;
  // The data loader takes these from the last head.
  int max_target_count = 200;
  float jitter = .2F, resize = 1, random = 0;
};

struct ActivationLayer {
  UnfusedActivation activation = UnfusedActivation::relu6;
};

/// The mean of each channel over H and W.
struct GlobalAvgPool {};

/// Output channel g is the maximum over the input channels c with c % channel_count == g.
struct ChannelMaxPool {
  int channel_count = 1;
};

/// Reshapes in CHW order to [channel_count, element count / channel_count, 1]. A `channel_count` of 0 flattens to
/// [element count, 1, 1].
struct Reshape {
  int channel_count = 0;
};

struct Reorg {
  int stride = 1;
  bool reverse = false;
  bool use_legacy_order = false;  // YOLOv2's [reorg], not [reorg3d]
};

/// Multiplies the first input by the second, which is broadcast along its axes of size 1.
struct Mul {
  /// The required shape of the second input.
  enum class Broadcast : std::uint8_t { elementwise, per_channel, per_pixel, any };
  Broadcast broadcast = Broadcast::any;
};

struct Crop {
  int w = 1, h = 1;
  bool flip = false, rescale_values = true;  // rescale_values: x -> 2x - 1
};

struct DropBlock {
  float probability = .2F;
  float block_size = 7;  // in pixels; if below 1, a fraction of the input width
};

struct BatchNorm {
  ParameterOffsets offsets;
};

/// A trainable vector, initialized uniformly in init_mean +- init_range. It is stored as the layer's biases, so SGD
/// applies no weight decay to it.
struct ImplicitParameter {
  int count = 1;
  float init_mean = 1, init_range = 0;
  ParameterOffsets offsets;
};

// Softmax and Cost are the loss layers of a classifier. Their input has H = W = 1.

struct Softmax {
  int groups = 1;
  float temperature = 1;
};

struct Cost {
  bool use_smooth_l1 = false;
  float scale = 1;
};

/// The layer index that denotes the input image in Layer::inputs.
constexpr int network_input = -1;

/// Per-layer loading and training options. Fields are named after their cfg keys.
struct LayerOptions {
  float learning_rate = 1, clip = 0;
  int burnin_update = 0;
  bool onlyforward = false, train_only_bn = false;
  bool dontload = false, dontloadscales = false;  // a backbone file omits the layer, or its batch norm
  bool flipped = false, cbn = false;              // supported for inference only
};

/// A node of the graph. A cfg section is lowered to one layer, or to several consecutive ones.
struct Layer {
  using Op = std::variant<Conv, MaxPool, Route, Shortcut, Upsample, Dropout, DetectionHead, ActivationLayer,
                          FixedFilter, GlobalAvgPool, ChannelMaxPool, Reshape, Reorg, Mul, Crop, DropBlock, BatchNorm,
                          ImplicitParameter, Softmax, Cost>;

  Op op;
  std::vector<int> inputs;
  Shape shape;
  int section_index = 0;  // the layer number that users see
  Location location;
  LayerOptions options;
  /// 1 freezes this layer and all earlier ones. N > 1 blocks their gradients until iteration N.
  int stop_backward = 0;

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&op);
  }

  [[nodiscard]] bool is_loss() const { return as<DetectionHead>() || as<Softmax>() || as<Cost>(); }
};

}  // namespace nightjar
