#include "export/onnx_export.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "data/json_output.hpp"
#include "engine/network.hpp"
#include "export/onnx_graph.hpp"

namespace nightjar {
namespace {

using onnx::Integers;
using ValueName = std::string;

class OnnxExporter {
 public:
  OnnxExporter(const Graph& graph, std::span<const float> parameters, const OnnxExportOptions& options)
      : graph_(graph), parameters_(parameters), calibration_(options.calibration) {
    values_.push_back({.name = writer_.add_input(
                           "images", {"batch", graph.input_shape.c, graph.input_shape.h, graph.input_shape.w})});
    for (; layer_index_ < graph.size(); ++layer_index_) {
      dtype_ = needs_fp32() ? DataType::f32 : options.dtype;
      ValueName output = std::visit([&](const auto& op) { return export_op(op); }, get_layer().op);
      values_.push_back({.name = std::move(output), .dtype = dtype_});
    }
  }

  std::string serialize_model(const OnnxExportOptions& options) {
    const auto [c, h, w] = graph_.layers.back().shape;
    if (graph_.is_classifier()) {
      writer_.add_output("scores", reshape(values_.back().name, Integers{0, c}), {"batch", c});
    } else if (boxes_.empty()) {
      writer_.add_output("output", values_.back().name, {"batch", c, h, w});
    } else if (options.include_nms) {
      writer_.add_output("detections", apply_nms(concat(boxes_, 1), concat(scores_, 1), options), {"count", 7});
    } else {
      writer_.add_output("boxes", concat(boxes_, 1), {"batch", prediction_count_, 4});
      writer_.add_output("scores", concat(scores_, 1), {"batch", prediction_count_, graph_.get_class_count()});
    }

    return writer_.serialize_model(
        {{"names", to_json_array(options.class_names)}, {"letter_box", graph_.letter_box ? "1" : "0"}});
  }

 private:
  struct LayerValue {
    ValueName name;
    DataType dtype = DataType::f32;
    ValueName cast_name;       // of its conversion to the other data type, once a layer needs that
    ValueName quantized_name;  // of its Q/DQ pair, once an INT8 convolution needs that
  };

  /// FP16 is too coarse for logits and box coordinates, and the exponentials of the unfused activations can overflow
  /// it.
  [[nodiscard]] bool needs_fp32() const {
    const auto is_fp32_consumer = [&](const Layer& layer) {
      return layer.is_loss() && std::ranges::contains(layer.inputs, layer_index_);
    };
    return layer_index_ == graph_.size() - 1 || get_layer().is_loss() || get_layer().as<ActivationLayer>() ||
           std::ranges::any_of(graph_.layers, is_fp32_consumer);
  }

  /// Switches the current layer to FP32 if FP16 cannot hold `values`. Call this before get_input().
  void promote_if_out_of_range(std::span<const float> values) {
    if (std::ranges::any_of(values, [](float value) { return std::abs(value) > onnx::max_fp16_value; }))
      dtype_ = DataType::f32;
  }

  ValueName add_constant(std::span<const float> values, const Integers& shape) {
    return writer_.add_float_constant(values, shape, dtype_);
  }
  ValueName add_constant(float value) { return add_constant(std::span(&value, 1), {}); }

  [[nodiscard]] const Layer& get_layer() const { return graph_.layers[layer_index_]; }
  /// Returns an input of the current layer, in the layer's data type.
  const ValueName& get_input(int input_index = 0) {
    LayerValue& value = values_[get_layer().inputs[input_index] + 1];
    if (value.dtype == dtype_) return value.name;
    if (value.cast_name.empty()) value.cast_name = writer_.add_cast(value.name, dtype_);
    return value.cast_name;
  }
  [[nodiscard]] Shape get_input_shape(int input_index = 0) const {
    return graph_.get_shape(get_layer().inputs[input_index]);
  }

  ValueName add_node(const char* op_type, const ValueName& x) { return writer_.add_node(op_type, {x}); }
  ValueName add_node(const char* op_type, const ValueName& x, const ValueName& y) {
    return writer_.add_node(op_type, {x, y});
  }
  ValueName add_node(const char* op_type, const ValueName& x, float y) { return add_node(op_type, x, add_constant(y)); }
  ValueName mul_scalar(const ValueName& x, float factor) { return factor == 1 ? x : add_node("Mul", x, factor); }
  ValueName add_scalar(const ValueName& x, float addend) { return addend == 0 ? x : add_node("Add", x, addend); }
  ValueName clip(const ValueName& x, float low, float high) {
    return writer_.add_node("Clip", {x, add_constant(low), add_constant(high)});
  }
  /// In `shape`, 0 keeps the input's size on that axis, and -1 is inferred from the element count.
  ValueName reshape(const ValueName& x, const Integers& shape) {
    return add_node("Reshape", x, writer_.add_int64_constant(shape));
  }
  ValueName reshape(const ValueName& x, Shape shape) { return reshape(x, Integers{0, shape.c, shape.h, shape.w}); }
  ValueName transpose(const ValueName& x, const Integers& permutation) {
    return writer_.add_node("Transpose", {x}, {{.name = "perm", .value = permutation}});
  }
  ValueName concat(const std::vector<ValueName>& inputs, int axis) {
    return inputs.size() == 1 ? inputs[0] : writer_.add_node("Concat", inputs, {{.name = "axis", .value = axis}});
  }
  ValueName gather(const ValueName& x, const Integers& indices, int axis) {
    return writer_.add_node("Gather", {x, writer_.add_int64_constant(indices)}, {{.name = "axis", .value = axis}});
  }

  ValueName slice(const ValueName& x, int axis, int start, int count) {
    return writer_.add_node("Slice", {x, writer_.add_int64_constant({start}),
                                      writer_.add_int64_constant({start + count}), writer_.add_int64_constant({axis})});
  }

  /// Slices the channel axis to `output_channel_count`, or pads it with `pad_value`.
  ValueName slice_or_pad_channels(const ValueName& x, int channel_count, int output_channel_count,
                                  float pad_value = 0) {
    if (channel_count >= output_channel_count)
      return channel_count == output_channel_count ? x : slice(x, 1, 0, output_channel_count);
    return writer_.add_node("Pad",
                            {x, writer_.add_int64_constant({0, 0, 0, 0, 0, output_channel_count - channel_count, 0, 0}),
                             add_constant(pad_value)});
  }

  ValueName apply_activation(const ValueName& x, Activation activation) {
    switch (activation) {
      case Activation::linear: break;
      case Activation::leaky: return writer_.add_node("LeakyRelu", {x}, {{.name = "alpha", .value = leaky_slope}});
      case Activation::relu: return add_node("Relu", x);
      case Activation::logistic: return add_node("Sigmoid", x);
      case Activation::mish: return add_node("Mul", x, add_node("Tanh", add_node("Softplus", x)));
      case Activation::swish: return add_node("Mul", x, add_node("Sigmoid", x));
    }
    return x;
  }

  /// The encoding is signed and symmetric, which is the only one that TensorRT accepts.
  const ValueName& get_quantized_input(const Calibration& calibration) {
    const int input_layer = get_layer().inputs[0];
    LayerValue& value = values_[input_layer + 1];
    if (!value.quantized_name.empty()) return value.quantized_name;
    const ValueRange range = calibration.get_input_range(graph_, layer_index_);
    // A symmetric encoding doubles the step of a one-sided range, so the least squared error needs more clipping.
    constexpr float clipping_factor = .85F;
    const float magnitude = std::max(-range.min, range.max) * (input_layer == network_input ? 1 : clipping_factor);
    const ValueName scale = add_constant(Quantization::from_range({.min = -magnitude, .max = magnitude}).scale);
    const ValueName zero_point = writer_.add_int8_constant(std::array<std::int8_t, 1>{}, {});
    // Without VNNI, OpenVINO 2026.5 computes wrong values if it runs a Concat in signed INT8. A 1x1 MaxPool is the
    // identity, and keeps the Concat in floating point there.
    const ValueName input = value.name.starts_with("Concat")
                                ? writer_.add_node("MaxPool", {value.name}, make_window_attributes(1, 1, 1, 0))
                                : value.name;
    const ValueName quantized = writer_.add_node("QuantizeLinear", {input, scale, zero_point});
    return value.quantized_name = writer_.add_node("DequantizeLinear", {quantized, scale, zero_point});
  }

  /// `shape` is [filters, channels, kernel size, kernel size].
  ValueName add_quantized_weights(std::span<const float> weights, const Integers& shape) {
    const auto [values, scales] =
        quantize_weights(weights, std::vector<float>(shape[0], 1), static_cast<int>(shape[2] * shape[3]));
    return writer_.add_node("DequantizeLinear",
                            {writer_.add_int8_constant(values, shape), add_constant(scales, {shape[0]}),
                             writer_.add_int8_constant(std::vector<std::int8_t>(shape[0]), {shape[0]})},
                            {{.name = "axis", .value = 0}});
  }

  ValueName export_op(const Conv& conv) {
    const ParameterOffsets& offsets = conv.offsets;
    const auto [scales, biases] = fold_batch_norm(offsets, parameters_.subspan(offsets.biases));
    std::vector weights(std::from_range, parameters_.subspan(offsets.weights, offsets.weight_count));
    for (Index i = 0; i < offsets.weight_count; ++i)
      weights[i] *= scales[i / (offsets.weight_count / offsets.bias_count)];
    promote_if_out_of_range(weights);
    promote_if_out_of_range(biases);
    const auto& [kernel_size, stride, pad_begin, dilation] = conv.geometry.window;
    // With dilation, Darknet's output may be larger than symmetric padding of pad_begin gives.
    const auto get_pad_end = [&](int input_size, int output_size) {
      return std::max((output_size - 1) * stride + dilation * (kernel_size - 1) + 1 - input_size - pad_begin,
                      pad_begin);
    };
    const Integers weight_shape{conv.filters, get_input_shape().c / conv.geometry.groups, kernel_size, kernel_size};
    // Other engines add pairs of adjacent channels in INT16. With an odd channel count, such a pair may span two groups
    // of quantize_filter(), and saturate.
    const bool is_int8 = calibration_ && calibration_->is_int8_conv(graph_, layer_index_) && weight_shape[1] % 2 == 0;
    const ValueName conv_output = writer_.add_node(
        "Conv",
        {is_int8 ? get_quantized_input(*calibration_) : get_input(),
         is_int8 ? add_quantized_weights(weights, weight_shape) : add_constant(weights, weight_shape),
         add_constant(biases, {conv.filters})},
        {{.name = "kernel_shape", .value = Integers{kernel_size, kernel_size}},
         {.name = "strides", .value = Integers{stride, stride}},
         {.name = "dilations", .value = Integers{dilation, dilation}},
         {.name = "group", .value = conv.geometry.groups},
         {.name = "pads",
          .value = Integers{pad_begin, pad_begin, get_pad_end(get_input_shape().h, get_layer().shape.h),
                            get_pad_end(get_input_shape().w, get_layer().shape.w)}}});
    // With dilation and excess padding, ONNX's output is larger than Darknet's, whose size ignores the dilation.
    const bool needs_crop = 2 * conv.padding > kernel_size - 1 && dilation > 1;
    return apply_activation(
        needs_crop ? slice(slice(conv_output, 2, 0, get_layer().shape.h), 3, 0, get_layer().shape.w) : conv_output,
        conv.activation);
  }

  static std::vector<onnx::Attribute> make_window_attributes(int kernel_size, int stride_y, int stride_x, int padding) {
    const int pad_begin = padding / 2;
    return {{.name = "kernel_shape", .value = Integers{kernel_size, kernel_size}},
            {.name = "strides", .value = Integers{stride_y, stride_x}},
            {.name = "pads", .value = Integers{pad_begin, pad_begin, padding - pad_begin, padding - pad_begin}}};
  }

  ValueName export_op(const MaxPool& pool) {
    return writer_.add_node(
        "MaxPool", {get_input()},
        make_window_attributes(pool.window.size, pool.window.stride, pool.window.stride, pool.padding));
  }

  ValueName export_op(const FixedFilter& filter) {
    auto attributes = make_window_attributes(filter.size, filter.stride_y, filter.stride_x, filter.padding);
    if (filter.kind == FixedFilter::Kind::mean) return writer_.add_node("AveragePool", {get_input()}, attributes);
    const int channel_count = get_layer().shape.c;
    const auto get_kernel_weight = [&](int kernel_index) {
      return filter.kind == FixedFilter::Kind::sum ? 1 : kernel_index == 1 ? .5F : .25F;
    };
    std::vector<float> weights(Index{channel_count} * filter.size * filter.size);
    for (int i = 0; i < std::ssize(weights); ++i)
      weights[i] = filter.scale * get_kernel_weight(i % filter.size) * get_kernel_weight(i / filter.size % filter.size);
    attributes.push_back({.name = "group", .value = channel_count});
    if (filter.is_transposed)
      attributes.push_back({.name = "output_padding", .value = Integers{filter.stride_y - 1, filter.stride_x - 1}});
    return writer_.add_node(filter.is_transposed ? "ConvTranspose" : "Conv",
                            {get_input(), add_constant(weights, {channel_count, 1, filter.size, filter.size})},
                            attributes);
  }

  ValueName export_op(const Route& route) {
    std::vector<ValueName> inputs;
    for (int i = 0; i < std::ssize(get_layer().inputs); ++i) {
      const int channel_count = get_input_shape(i).c / route.groups;
      inputs.push_back(route.groups == 1 ? get_input(i)
                                         : slice(get_input(i), 1, route.group_id * channel_count, channel_count));
    }
    return concat(inputs, 1);
  }

  ValueName export_op(const Shortcut& shortcut) {
    ValueName sum = get_input();
    for (int i = 1; i < std::ssize(get_layer().inputs); ++i)
      sum = add_node("Add", sum, slice_or_pad_channels(get_input(i), get_input_shape(i).c, get_layer().shape.c));
    return apply_activation(sum, shortcut.activation);
  }

  ValueName export_op(const Upsample& upsample) {
    const auto stride = static_cast<float>(upsample.stride);
    return mul_scalar(
        writer_.add_node(
            "Resize",
            {get_input(), "", writer_.add_float_constant(std::array{1.F, 1.F, stride, stride}, {4}, DataType::f32)},
            {{.name = "mode", .value = "nearest"},
             {.name = "coordinate_transformation_mode", .value = "asymmetric"},
             {.name = "nearest_mode", .value = "floor"}}),
        upsample.scale);
  }

  ValueName export_op(const ActivationLayer& activation_layer) {
    const ValueName& x = get_input();
    const auto leaky_clip = [&](float low, float high, float outer_slope) {
      return add_node("Add", mul_scalar(clip(x, low, high), 1 - outer_slope), mul_scalar(x, outer_slope));
    };
    const auto normalize_channels = [&](const ValueName& values) {
      return add_node("Div", values, add_scalar(add_node("ReduceSum", values, writer_.add_int64_constant({1})), 1e-4F));
    };
    switch (activation_layer.activation) {
      case UnfusedActivation::relu6: return clip(x, 0, 6);
      case UnfusedActivation::relie: return writer_.add_node("LeakyRelu", {x}, {{.name = "alpha", .value = .01F}});
      case UnfusedActivation::ramp: return add_node("Add", add_node("Relu", x), mul_scalar(x, .1F));
      case UnfusedActivation::elu: return add_node("Elu", x);
      case UnfusedActivation::selu:
        return writer_.add_node("Selu", {x},
                                {{.name = "alpha", .value = selu_alpha}, {.name = "gamma", .value = selu_scale}});
      case UnfusedActivation::tanh: return add_node("Tanh", x);
      case UnfusedActivation::loggy: return add_node("Tanh", mul_scalar(x, .5F));
      case UnfusedActivation::hardtan: return clip(x, -1, 1);
      case UnfusedActivation::lhtan: return leaky_clip(0, 1, .001F);
      case UnfusedActivation::plse: return add_scalar(mul_scalar(leaky_clip(-4, 4, .08F), .125F), .5F);
      case UnfusedActivation::gelu:
        return add_node(
            "Mul", x,
            add_node("Sigmoid", add_node("Mul", x,
                                         add_scalar(mul_scalar(add_node("Mul", x, x), 2 * gelu_cubic_coefficient),
                                                    2 * gelu_linear_coefficient))));
      case UnfusedActivation::hard_mish: return add_node("Mul", x, clip(add_scalar(mul_scalar(x, .5F), 1), 0, 1));
      case UnfusedActivation::normalize_relu: return normalize_channels(add_node("Relu", x));
      case UnfusedActivation::normalize_clamped: return normalize_channels(add_node("Max", x, .001F));
      case UnfusedActivation::normalize_exp: return normalize_channels(add_node("Exp", x));
      case UnfusedActivation::normalize_softmax:
        return normalize_channels(add_node(
            "Exp", add_node("Sub", x, writer_.add_node("ReduceMax", {x}, {{.name = "axes", .value = Integers{1}}}))));
      case UnfusedActivation::stair: break;
    }
    const ValueName stair = add_node("Floor", mul_scalar(x, .5F));
    return add_node("Add", stair, add_node("Relu", add_scalar(add_node("Sub", x, mul_scalar(stair, 2)), -1)));
  }

  ValueName export_op(const ChannelMaxPool& pool) {
    const auto [c, h, w] = get_input_shape();
    const ValueName groups = reshape(slice_or_pad_channels(get_input(), c, round_up(c, pool.channel_count), -3e38F),
                                     Integers{0, -1, pool.channel_count, h, w});
    return writer_.add_node("ReduceMax", {groups},
                            {{.name = "axes", .value = Integers{1}}, {.name = "keepdims", .value = 0}});
  }

  ValueName export_op(const Reorg& reorg) {
    const auto [c, h, w] = reorg.use_legacy_order ? get_input_shape() : get_layer().shape;
    const int stride = reorg.stride;
    return reshape(reorg.reverse
                       ? transpose(reshape(get_input(), Integers{0, stride, stride, c / (stride * stride), h, w}),
                                   {0, 3, 4, 1, 5, 2})
                       : transpose(reshape(get_input(), Integers{0, c / (stride * stride), h, stride, w, stride}),
                                   {0, 3, 5, 1, 2, 4}),
                   get_layer().shape);
  }

  ValueName export_op(const Mul& /*mul*/) {
    const auto slice_input = [&](int input_index) {
      return slice_or_pad_channels(get_input(input_index), get_input_shape(input_index).c,
                                   std::min(get_input_shape(input_index).c, get_layer().shape.c));
    };
    const ValueName first_input = slice_input(0);
    return add_node("Mul", first_input, slice_input(1));
  }

  ValueName export_op(const Crop& crop) {
    const ValueName center_crop = slice(slice(get_input(), 2, (get_input_shape().h - crop.h) / 2, crop.h), 3,
                                        (get_input_shape().w - crop.w) / 2, crop.w);
    return crop.rescale_values ? add_scalar(mul_scalar(center_crop, 2), -1) : center_crop;
  }

  ValueName export_op(const BatchNorm& norm) {
    const auto [scales, biases] = fold_batch_norm(norm.offsets, parameters_.subspan(norm.offsets.biases));
    promote_if_out_of_range(scales);
    promote_if_out_of_range(biases);
    const ValueName scaled = add_node("Mul", get_input(), add_constant(scales, {get_layer().shape.c, 1, 1}));
    return add_node("Add", scaled, add_constant(biases, {get_layer().shape.c, 1, 1}));
  }

  ValueName export_op(const ImplicitParameter& parameter) {
    const ValueName shape = concat(
        {slice(add_node("Shape", values_[0].name), 0, 0, 1), writer_.add_int64_constant({parameter.count, 1, 1})}, 0);
    return add_node(
        "Expand",
        add_constant(parameters_.subspan(parameter.offsets.biases, parameter.count), {1, parameter.count, 1, 1}),
        shape);
  }

  ValueName export_op(const Softmax& softmax) {
    return reshape(
        add_node("Softmax", reshape(mul_scalar(get_input(), 1 / softmax.temperature), Integers{0, softmax.groups, -1})),
        get_layer().shape);
  }

  ValueName export_op(const GlobalAvgPool& /*pool*/) { return add_node("GlobalAveragePool", get_input()); }
  ValueName export_op(const Reshape& /*reshape*/) { return reshape(get_input(), get_layer().shape); }
  ValueName export_op(const Dropout& /*dropout*/) { return get_input(); }
  ValueName export_op(const DropBlock& /*drop_block*/) { return get_input(); }
  ValueName export_op(const Cost& /*cost*/) { return get_input(); }

  /// Appends the head's decoded boxes [batch, prediction, 4] to boxes_, and its class scores to scores_.
  ValueName export_op(const DetectionHead& yolo) {
    const HeadGeometry head = graph_.get_head_geometry(layer_index_);
    const YoloParams& params = head.params;
    const int anchor_count = static_cast<int>(yolo.mask.size());
    const int prediction_count = head.grid_w * head.grid_h * anchor_count;
    std::vector<float> grid_offsets;
    std::vector<float> anchor_sizes;
    for (int prediction_index = 0; prediction_index < prediction_count; ++prediction_index) {
      const auto get_grid_offset = [&](int cell) { return static_cast<float>(cell) - (params.scale_x_y - 1) / 2; };
      const Anchor anchor = yolo.anchors[yolo.mask[prediction_index % anchor_count]];
      grid_offsets.append_range(std::array{get_grid_offset(prediction_index / anchor_count % head.grid_w),
                                           get_grid_offset(prediction_index / anchor_count / head.grid_w)});
      anchor_sizes.append_range(
          std::array{anchor.w / static_cast<float>(head.net_w), anchor.h / static_cast<float>(head.net_h)});
    }
    const ValueName raw =
        reshape(transpose(get_input(), {0, 2, 3, 1}), Integers{0, prediction_count, params.get_attribute_count()});
    const auto to_probability = [&](const ValueName& x) { return params.new_coords ? x : add_node("Sigmoid", x); };
    const std::int64_t box_stride = params.get_box_stride();
    const ValueName raw_size = gather(raw, {2 * box_stride, 3 * box_stride}, 2);
    const ValueName size_scale =
        params.new_coords
            ? mul_scalar(add_node("Mul", raw_size, raw_size), 4)
            : add_node("Exp", clip(raw_size, -HeadGeometry::max_size_logit, HeadGeometry::max_size_logit));
    const ValueName wh = add_node("Mul", size_scale, add_constant(anchor_sizes, {prediction_count, 2}));
    const ValueName offset = mul_scalar(to_probability(gather(raw, {0, box_stride}, 2)), params.scale_x_y);
    const ValueName grid_xy = add_node("Add", offset, add_constant(grid_offsets, {prediction_count, 2}));
    ValueName xy =
        add_node("Div", grid_xy,
                 add_constant(std::array{static_cast<float>(head.grid_w), static_cast<float>(head.grid_h)}, {2}));
    if (params.point_to_center != 0) xy = add_node("Add", xy, mul_scalar(wh, params.point_to_center));
    boxes_.push_back(concat({xy, wh}, 2));

    ValueName objectness = to_probability(slice(raw, 2, params.get_objectness_index(), 1));
    // Attributes 1, 3, 5 and 7 are the logits of sigma, and mean(sigmoid(-logit)) = 1 - mean sigma.
    if (params.traits.has_box_uncertainty)
      objectness =
          add_node("Mul", objectness,
                   writer_.add_node("ReduceMean", {add_node("Sigmoid", add_node("Neg", gather(raw, {1, 3, 5, 7}, 2)))},
                                    {{.name = "axes", .value = Integers{2}}}));
    const ValueName class_outputs = slice(raw, 2, params.get_first_class_index(), params.classes);
    scores_.push_back(add_node("Mul", objectness,
                               params.traits.has_class_sigmoid ? to_probability(class_outputs)
                               : params.softmax                ? add_node("Softmax", class_outputs)
                                                               : class_outputs));
    prediction_count_ += prediction_count;
    return get_input();
  }

  /// Returns one row per detection: image index, class, score, x, y, w, h.
  ValueName apply_nms(const ValueName& boxes, const ValueName& scores, const OnnxExportOptions& options) {
    const ValueName scores_by_class = transpose(scores, {0, 2, 1});
    // Each row is (image index, class, prediction index).
    const ValueName selected_indices =
        writer_.add_node("NonMaxSuppression",
                         {boxes, scores_by_class, writer_.add_int64_constant({options.max_boxes_per_class}),
                          add_constant(std::array{options.iou_threshold}, {1}),
                          add_constant(std::array{options.confidence_threshold}, {1})},
                         {{.name = "center_point_box", .value = 1}});
    return concat({writer_.add_cast(slice(selected_indices, 1, 0, 2), DataType::f32),
                   reshape(add_node("GatherND", scores_by_class, selected_indices), Integers{-1, 1}),
                   add_node("GatherND", boxes, gather(selected_indices, {0, 2}, 1))},
                  1);
  }

  const Graph& graph_;
  std::span<const float> parameters_;
  const std::optional<Calibration>& calibration_;
  onnx::GraphWriter writer_;
  std::vector<LayerValue> values_;  // the network input, then each layer's output
  std::vector<ValueName> boxes_, scores_;
  DataType dtype_ = DataType::f32;  // of the current layer
  int layer_index_ = 0, prediction_count_ = 0;
};

}  // namespace

std::string export_onnx(const Graph& graph, std::span<const float> parameters, const OnnxExportOptions& options) {
  return OnnxExporter(graph, parameters, options).serialize_model(options);
}

}  // namespace nightjar
