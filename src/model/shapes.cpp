#include "model/shapes.hpp"

#include <limits>

#include "base/plural.hpp"

namespace nightjar {
namespace {

constexpr Index max_element_count = std::numeric_limits<int>::max();

struct ShapeInferenceVisitor {
  const Graph& graph;
  const Layer& layer;
  Shape input = graph.get_shape(layer.inputs[0]);

  [[nodiscard]] int get_section_index(int layer_index) const {
    return layer_index == network_input ? layer_index : graph.layers[layer_index].section_index;
  }

  [[nodiscard]] Shape infer_window_output(int channel_count, int kernel_size, int total_padding, int stride_y,
                                          int stride_x) const {
    if (std::min(input.h, input.w) + total_padding < kernel_size)
      throw Error(layer.location, "size={} is larger than this layer's {}x{} input; raise width and height in [net]",
                  kernel_size, input.w, input.h);
    return {.c = channel_count,
            .h = (input.h + total_padding - kernel_size) / stride_y + 1,
            .w = (input.w + total_padding - kernel_size) / stride_x + 1};
  }

  [[nodiscard]] Shape infer_window_output(int channel_count, const Window& window, int total_padding) const {
    return infer_window_output(channel_count, window.size, total_padding, window.stride, window.stride);
  }

  /// Saturates instead of overflowing, so that infer_shape() still rejects an oversized result.
  static int saturating_multiply(int size, int factor) {
    return static_cast<int>(std::min(Index{size} * factor, max_element_count));
  }

  void require_equal_sizes() const {
    for (const int input_index : layer.inputs)
      if (const Shape other = graph.get_shape(input_index); other.h != input.h || other.w != input.w)
        throw SizeMismatch(layer.location, "layer {} is {}x{} and layer {} is {}x{}, so they cannot be combined",
                           get_section_index(layer.inputs[0]), input.w, input.h, get_section_index(input_index),
                           other.w, other.h);
  }

  Shape operator()(const Conv& conv) const {
    if (const int groups = conv.geometry.groups; input.c % groups != 0 || conv.filters % groups != 0)
      throw Error(layer.location, "groups={} must divide both the {} and filters={}", groups,
                  format_count(input.c, "input channel"), conv.filters);
    return infer_window_output(conv.filters, conv.geometry.window, 2 * conv.padding);
  }

  Shape operator()(const MaxPool& pool) const { return infer_window_output(input.c, pool.window, pool.padding); }

  Shape operator()(const Route& route) const {
    require_equal_sizes();
    int channel_count = 0;
    for (const int input_index : layer.inputs) {
      const int input_channel_count = graph.get_shape(input_index).c;
      if (input_channel_count % route.groups != 0)
        throw Error(layer.location, "groups={} must divide the {} of layer {}", route.groups,
                    format_count(input_channel_count, "channel"), get_section_index(input_index));
      channel_count += input_channel_count / route.groups;
      if (channel_count > max_channel_count)
        throw Error(layer.location, "more than the limit of {} channels", max_channel_count);
    }
    return {.c = channel_count, .h = input.h, .w = input.w};
  }

  Shape operator()(const Shortcut& /*shortcut*/) const {
    require_equal_sizes();
    return input;
  }

  Shape operator()(const Upsample& upsample) const {
    return {.c = input.c, .h = input.h * upsample.stride, .w = input.w * upsample.stride};
  }
  Shape operator()(const GlobalAvgPool& /*pool*/) const { return {.c = input.c, .h = 1, .w = 1}; }
  Shape operator()(const ImplicitParameter& implicit) const { return {.c = implicit.count, .h = 1, .w = 1}; }

  Shape operator()(const FixedFilter& filter) const {
    if (filter.is_transposed)
      return {.c = input.c,
              .h = saturating_multiply(input.h, filter.stride_y),
              .w = saturating_multiply(input.w, filter.stride_x)};
    return infer_window_output(input.c, filter.size, filter.padding, filter.stride_y, filter.stride_x);
  }

  Shape operator()(const ChannelMaxPool& pool) const {
    if (pool.channel_count > input.c)
      throw Error(layer.location, "out_channels={} is more than the {} input channels", pool.channel_count, input.c);
    return {.c = pool.channel_count, .h = input.h, .w = input.w};
  }

  Shape operator()(const Reshape& reshape) const {
    const int element_count = static_cast<int>(std::min(input.get_element_count(), max_element_count));
    const int channel_count = reshape.channel_count > 0 ? reshape.channel_count : element_count;
    return {.c = channel_count, .h = element_count / channel_count, .w = 1};
  }

  Shape operator()(const Reorg& reorg) const {
    const int s = reorg.stride;
    // SpaceToDepth needs a multiple of s * s channels in its depth_shape. That is the input shape with
    // use_legacy_order, and otherwise the output shape.
    const int channel_multiple = reorg.reverse && !reorg.use_legacy_order  ? saturating_multiply(s * s, s * s)
                                 : reorg.reverse || reorg.use_legacy_order ? s * s
                                                                           : 1;
    if (input.c % channel_multiple != 0)
      throw Error(layer.location, "stride={} needs a multiple of {} channels, not {}", s, channel_multiple, input.c);
    if (reorg.reverse) return {.c = input.c / (s * s), .h = input.h * s, .w = input.w * s};
    if (input.h % s != 0 || input.w % s != 0)
      throw SizeMismatch(layer.location, "stride={} must divide this layer's {}x{} input", s, input.w, input.h);
    return {.c = saturating_multiply(input.c, s * s), .h = input.h / s, .w = input.w / s};
  }

  Shape operator()(const Mul& mul) const {
    using enum Mul::Broadcast;
    const Shape actual = graph.get_shape(layer.inputs[1]);
    if (mul.broadcast == any)
      return {.c = actual.c > 1 ? std::min(input.c, actual.c) : input.c, .h = input.h, .w = input.w};
    const Shape expected{.c = mul.broadcast == per_pixel ? 1 : input.c,
                         .h = mul.broadcast == per_channel ? 1 : input.h,
                         .w = mul.broadcast == per_channel ? 1 : input.w};
    if (actual != expected)
      throw Error(layer.location, "to multiply layer {}, the layer before this one must be {}x{}x{}, and is {}x{}x{}",
                  get_section_index(layer.inputs[0]), expected.w, expected.h, expected.c, actual.w, actual.h, actual.c);
    return input;
  }

  Shape operator()(const Crop& crop) const {
    if (crop.w > input.w || crop.h > input.h)
      throw Error(layer.location, "a crop of {}x{} is larger than this layer's {}x{} input", crop.w, crop.h, input.w,
                  input.h);
    return {.c = input.c, .h = crop.h, .w = crop.w};
  }

  Shape operator()(const Softmax& softmax) const {
    if (input.c % softmax.groups != 0)
      throw Error(layer.location, "groups={} must divide the {}", softmax.groups, format_count(input.c, "input"));
    return input;
  }

  Shape operator()(const auto& /*shape_preserving_op*/) const { return input; }

  Shape operator()(const DetectionHead& head) const {
    if (const Index expected_channel_count = std::ssize(head.mask) * head.params.get_attribute_count();
        input.c != expected_channel_count) {
      const int input_index = layer.inputs[0];
      throw Error(layer.location, "classes={} with {} in the mask needs {} channels, not {}; set filters={} in {}",
                  head.params.classes, format_count(head.mask.size(), "anchor"), expected_channel_count, input.c,
                  expected_channel_count,
                  input_index == network_input
                      ? "a convolution before it"
                      : format_text("the layer at line {}", graph.layers[input_index].location.line));
    }
    return input;
  }
};

}  // namespace

Shape infer_shape(const Graph& graph, const Layer& layer) {
  const Shape shape = std::visit(ShapeInferenceVisitor{.graph = graph, .layer = layer}, layer.op);
  if (shape.h > max_spatial_size || shape.w > max_spatial_size || shape.c > max_channel_count ||
      shape.get_element_count() > max_element_count)
    throw Error(layer.location,
                "this layer's output, {}x{}x{}, exceeds the limit of {} in width or height, {} channels or {} elements",
                shape.w, shape.h, shape.c, max_spatial_size, max_channel_count, max_element_count);
  return shape;
}

}  // namespace nightjar
