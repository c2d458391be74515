#include "model/head_transfer.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.hpp"
#include "ops/heads/label_assignment.hpp"

namespace nightjar {
namespace {

/// The parameters of the convolution before the head at `head_index`, or null if there is none or it has batch norm.
const ParameterOffsets* find_output_conv(const Graph& graph, int head_index) {
  if (head_index == 0 || !graph.layers[head_index - 1].as<Conv>()) return nullptr;
  const ParameterOffsets* offsets = graph.find_parameter_offsets(head_index - 1);
  return offsets && offsets->norm_channel_count == 0 ? offsets : nullptr;
}

Graph replace_class_count(const Graph& graph, int class_count) {
  std::vector<Layer> layers = graph.layers;
  for (const int head_index : graph.get_head_indices()) {
    auto& head = std::get<DetectionHead>(layers[head_index].op);
    head.params.classes = class_count;
    if (auto* conv = head_index > 0 ? std::get_if<Conv>(&layers[head_index - 1].op) : nullptr)
      conv->filters = static_cast<int>(head.mask.size()) * head.params.get_attribute_count();
  }
  Graph result{.net_section = graph.net_section, .input_shape = graph.input_shape};
  for (Layer& layer : layers) result.append_layer(std::move(layer));
  return result;
}

}  // namespace

void initialize_heads(const Graph& graph, Weights& weights) {
  constexpr float weight_scale = .1F;
  for (const int head_index : graph.get_head_indices()) {
    const ParameterOffsets* offsets = find_output_conv(graph, head_index);
    if (!offsets || !std::ranges::contains(weights.unloaded_layers, head_index - 1)) continue;
    for (float& weight : std::span(weights.values).subspan(offsets->weights, offsets->weight_count))
      weight *= weight_scale;
    const YoloParams& params = graph.layers[head_index].as<DetectionHead>()->params;
    for (int filter = 0; filter < offsets->bias_count; ++filter) {
      float& bias = weights.values[offsets->biases + filter];
      const int attribute_index = filter % params.get_attribute_count();
      // The loss multiplies the odds of the objectness by this count.
      if (attribute_index == params.get_objectness_index()) bias -= std::log(float{positives_per_target});
      // About logit(1 / classes), but finite for one class.
      if (attribute_index >= params.get_first_class_index()) bias = -std::log(static_cast<float>(params.classes) - .9F);
    }
  }
}

void transfer_heads(const Graph& graph, const Path& path, int source_class_count, std::span<const int> source_class_ids,
                    Weights& weights) {
  const Graph source_graph = replace_class_count(graph, source_class_count);
  const std::vector<float> source_values = read_weights(source_graph, path).values;
  for (const int head_index : graph.get_head_indices()) {
    const ParameterOffsets* offsets = find_output_conv(graph, head_index);
    if (!offsets) continue;
    const ParameterOffsets& source_offsets = *find_output_conv(source_graph, head_index);
    const YoloParams& params = graph.layers[head_index].as<DetectionHead>()->params;
    const int first_class_index = params.get_first_class_index();
    const Index row_length = offsets->weight_count / offsets->bias_count;
    for (int filter = 0; filter < offsets->bias_count; ++filter) {
      const int attribute_index = filter % params.get_attribute_count();
      const int class_id = attribute_index - first_class_index;
      if (class_id >= 0 && source_class_ids[class_id] < 0) continue;
      const int source_filter = filter / params.get_attribute_count() * (first_class_index + source_class_count) +
                                (class_id < 0 ? attribute_index : first_class_index + source_class_ids[class_id]);
      weights.values[offsets->biases + filter] = source_values[source_offsets.biases + source_filter];
      std::copy_n(&source_values[source_offsets.weights + source_filter * row_length], row_length,
                  &weights.values[offsets->weights + filter * row_length]);
    }
  }
}

std::vector<int> match_class_names(std::span<const std::string> names, std::span<const std::string> source_names) {
  const std::vector lowercase_names(std::from_range, source_names | std::views::transform(to_lower));
  return {std::from_range, names | std::views::transform([&](const std::string& name) {
                             const auto match = std::ranges::find(lowercase_names, to_lower(name));
                             return match == lowercase_names.end() ? -1
                                                                   : static_cast<int>(match - lowercase_names.begin());
                           })};
}

}  // namespace nightjar
