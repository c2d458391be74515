#include "model/calibration.hpp"

#include <algorithm>

namespace nightjar {
namespace {

bool is_section_output(const Graph& graph, int layer) {
  return layer == network_input || layer + 1 == graph.size() ||
         graph.layers[layer + 1].section_index != graph.layers[layer].section_index;
}

int get_range_index(const Graph& graph, int layer) {
  return layer == network_input ? 0 : graph.layers[layer].section_index + 1;
}

bool is_depthwise_layer(const Graph& graph, int layer) {
  const Conv* conv = layer >= 0 && layer < graph.size() ? graph.layers[layer].as<Conv>() : nullptr;
  return conv && conv->geometry.is_depthwise(graph.get_shape(graph.layers[layer].inputs[0]).c, conv->filters);
}

}  // namespace

Calibration Calibration::make_uniform(const Graph& graph) {
  return {.ranges = std::vector(list_calibrated_layers(graph).size(), ValueRange{.min = -1, .max = 8})};
}

std::optional<ValueRange> Calibration::find_output_range(const Graph& graph, int layer) const {
  if (!is_section_output(graph, layer)) return std::nullopt;
  return ranges[get_range_index(graph, layer)];
}

ValueRange Calibration::get_input_range(const Graph& graph, int layer) const {
  return ranges[get_range_index(graph, graph.layers[layer].inputs[0])];
}

bool Calibration::is_int8_conv(const Graph& graph, int layer) const {
  constexpr int min_filter_count = 16;  // with fewer, FP32 is as fast
  const Conv* conv = graph.layers[layer].as<Conv>();
  if (!conv) return false;
  const int input_layer = graph.layers[layer].inputs[0];
  const bool is_output = layer + 1 == graph.size() || graph.layers[layer + 1].is_loss();
  // An inverted residual block is faster as one fused FP32 kernel.
  const bool is_in_inverted_residual =
      conv->geometry.is_pointwise() && (is_depthwise_layer(graph, layer - 1) || is_depthwise_layer(graph, layer + 1));
  return supports_int8_conv(conv->geometry, graph.get_shape(input_layer).c) && conv->filters >= min_filter_count &&
         !is_output && !is_in_inverted_residual && is_section_output(graph, input_layer) &&
         !float_sections.contains(graph.layers[layer].section_index);
}

std::vector<int> list_calibrated_layers(const Graph& graph) {
  std::vector<int> layers;
  for (int layer = network_input; layer < graph.size(); ++layer)
    if (is_section_output(graph, layer)) layers.push_back(layer);
  return layers;
}

}  // namespace nightjar
