#include "model/graph.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"
#include "model/parse_layer.hpp"
#include "model/shapes.hpp"

namespace nightjar {
namespace {

constexpr Index max_parameter_count = Index{1} << 31;

ParameterOffsets allocate_parameters(Graph& graph, const Layer& layer, Index bias_count, bool has_batch_norm,
                                     Index weight_count = 0, bool norm_after_weights = false) {
  ParameterOffsets offsets{.biases = graph.parameter_count,
                           .bias_count = bias_count,
                           .norm_channel_count = has_batch_norm ? bias_count : 0,
                           .weight_count = weight_count};
  offsets.scales = offsets.biases + bias_count + (norm_after_weights ? weight_count : 0);
  offsets.running_mean = offsets.scales + offsets.norm_channel_count;
  offsets.running_var = offsets.running_mean + offsets.norm_channel_count;
  offsets.weights = norm_after_weights ? offsets.biases + bias_count : offsets.running_var + offsets.norm_channel_count;
  graph.parameter_count = offsets.end = offsets.biases + bias_count + 3 * offsets.norm_channel_count + weight_count;
  if (offsets.end > max_parameter_count)
    throw Error(layer.location,
                "with this layer, the network exceeds the limit of {} parameters; check filters and size",
                max_parameter_count);
  return offsets;
}

ParameterOffsets allocate_conv_parameters(Graph& graph, const Layer& layer, const Conv& conv) {
  const Index weight_count = Index{graph.get_shape(layer.inputs[0]).c} / conv.geometry.groups *
                             conv.geometry.window.get_kernel_area() * conv.filters;
  if (conv.shared_layer_index < 0)
    return allocate_parameters(graph, layer, conv.filters, conv.batch_norm, weight_count, conv.norm_after_weights);
  const Conv* owner = graph.layers[conv.shared_layer_index].as<Conv>();
  if (!owner || owner->filters != conv.filters || owner->batch_norm != conv.batch_norm ||
      owner->geometry.window.size != conv.geometry.window.size || owner->offsets.weight_count != weight_count)
    throw Error(
        layer.location,
        "share_index refers to layer {}, which must be a convolution with the same filters, size, input channels "
        "and batch_normalize as this one",
        graph.layers[conv.shared_layer_index].section_index);
  return owner->offsets;
}

/// Returns advice for a SizeMismatch. For strides 2, 4, ..., 256, it rounds the input size to the nearest multiple of
/// the stride, until the cfg parses.
std::string suggest_input_size(const Graph& failed_graph, std::span<Section> sections) {
  for (int stride = 2; stride <= 256; stride *= 2) {
    const auto round_to_stride = [&](int size) { return std::max((size + stride / 2) / stride, 1) * stride; };
    Graph candidate{.net_section = failed_graph.net_section,
                    .input_shape = {.c = failed_graph.input_shape.c,
                                    .h = round_to_stride(failed_graph.input_shape.h),
                                    .w = round_to_stride(failed_graph.input_shape.w)}};
    try {
      for (Section& section : sections) parse_layer(section, candidate);
    } catch (const SizeMismatch&) {
      continue;
    } catch (const Error&) {
      if (candidate.size() <= failed_graph.size()) continue;  // an error past the mismatch is unrelated
    }
    return format_text("the nearest size that works is width={} and height={}", candidate.input_shape.w,
                       candidate.input_shape.h);
  }
  return "no width and height can fix this, so check the layer indices";
}

void validate_heads(const Graph& graph) {
  for (const Layer& layer : graph.layers) {
    for (const int input_index : layer.inputs)
      if (input_index != network_input && graph.layers[input_index].as<DetectionHead>())
        throw Error(layer.location,
                    "this layer reads layer {}, a [yolo] head; put a [route] to an earlier layer before it",
                    graph.layers[input_index].section_index);
    if (const auto* head = layer.as<DetectionHead>();
        head && head->params.classes != graph.get_last_head().params.classes)
      throw Error(layer.location,
                  "this head has classes={} and the last one has classes={}; use the same value in every [yolo]",
                  head->params.classes, graph.get_last_head().params.classes);
  }
}

}  // namespace

std::vector<int> Graph::get_head_indices() const {
  std::vector<int> indices = get_loss_indices();
  std::erase_if(indices, [&](int i) { return !layers[i].as<DetectionHead>(); });
  return indices;
}

std::vector<int> Graph::get_loss_indices() const {
  return std::views::iota(0, size()) | std::views::filter([&](int i) { return layers[i].is_loss(); }) |
         std::ranges::to<std::vector>();
}

const DetectionHead& Graph::get_last_head() const {
  for (const Layer& layer : layers | std::views::reverse)
    if (const auto* head = layer.as<DetectionHead>()) return *head;
  throw Error("{}: this network has no [yolo] layer, so it is not a detector{}", net_section.get_location().file,
              is_classifier() ? "; use 'darknet classifier'" : "");
}

const DetectionHead& Graph::get_loader_head() const {
  static const DetectionHead default_head;
  return is_classifier() ? default_head : get_last_head();
}

HeadGeometry Graph::get_head_geometry(int layer_index) const {
  const Layer& head = layers[layer_index];
  const YoloParams& params = head.as<DetectionHead>()->params;
  const Shape extent = params.traits.has_anchors_in_cells ? head.shape : input_shape;
  return {.params = params, .grid_w = head.shape.w, .grid_h = head.shape.h, .net_w = extent.w, .net_h = extent.h};
}

bool Graph::is_classifier() const { return layers.back().as<Softmax>() || layers.back().as<Cost>(); }
int Graph::get_class_count() const { return is_classifier() ? layers.back().shape.c : get_last_head().params.classes; }

void Graph::require_task(Task task) const {
  if (task == Task::detection) static_cast<void>(get_last_head());  // throws if there is no head
  if (task == Task::classification && !is_classifier())
    throw Error("{}: this network does not end in [softmax] or [cost], so it is not a classifier{}",
                net_section.get_location().file, get_head_indices().empty() ? "" : "; use 'darknet detector'");
}

const ParameterOffsets* Graph::find_parameter_offsets(int layer_index) const {
  const Layer& layer = layers[layer_index];
  if (const auto* conv = layer.as<Conv>()) return conv->shared_layer_index < 0 ? &conv->offsets : nullptr;
  if (const auto* norm = layer.as<BatchNorm>()) return &norm->offsets;
  if (const auto* implicit = layer.as<ImplicitParameter>()) return &implicit->offsets;
  return nullptr;
}

int Graph::find_first_layer(int section_index) const {
  return static_cast<int>(std::ranges::lower_bound(layers, section_index, {}, &Layer::section_index) - layers.begin());
}

Index Graph::count_parameters_before(int layer_index) const {
  while (--layer_index >= 0)
    if (const ParameterOffsets* offsets = find_parameter_offsets(layer_index)) return offsets->end;
  return 0;
}

int Graph::find_last_stopped_layer(int iteration) const {
  for (int i = size() - 1; i >= 0; --i)
    if (layers[i].stop_backward == 1 || layers[i].stop_backward > iteration) return i;
  return -1;
}

Graph Graph::make_resized(int width, int height) const {
  Graph copy = *this;
  copy.input_shape.w = width;
  copy.input_shape.h = height;
  for (Layer& layer : copy.layers) layer.shape = infer_shape(copy, layer);
  return copy;
}

int Graph::append_layer(Layer layer) {
  if (input_shape.get_element_count() == 0)
    throw Error(net_section.get_location(), "[net] needs width, height and channels");
  layer.shape = infer_shape(*this, layer);
  if (auto* conv = std::get_if<Conv>(&layer.op)) conv->offsets = allocate_conv_parameters(*this, layer, *conv);
  if (auto* norm = std::get_if<BatchNorm>(&layer.op))
    norm->offsets = allocate_parameters(*this, layer, layer.shape.c, /*has_batch_norm=*/true);
  if (auto* implicit = std::get_if<ImplicitParameter>(&layer.op))
    implicit->offsets = allocate_parameters(*this, layer, implicit->count, /*has_batch_norm=*/false);
  layers.push_back(std::move(layer));
  return size() - 1;
}

Graph parse_graph(std::span<const std::string> lines, const std::string& file_name, const LogCallback& warn,
                  Shape input_size) {
  std::vector<Section> sections = parse_sections(lines, file_name, warn);
  if (sections.size() < 2) throw Error("{}: a cfg file needs a [net] section and at least one layer", file_name);
  Graph graph{.net_section = std::move(sections[0])};
  Section& net = graph.net_section;
  if (net.get_name() != "net" && net.get_name() != "network")
    throw Error(net.get_location(), "a cfg file starts with [net], found [{}]", net.get_name());
  graph.input_shape = {.c = net.get_int("channels", 0, 1, max_spatial_size),
                       .h = net.get_int("height", 0, 1, max_spatial_size),
                       .w = net.get_int("width", 0, 1, max_spatial_size)};
  if (input_size.w > 0) graph.input_shape = {.c = graph.input_shape.c, .h = input_size.h, .w = input_size.w};
  graph.letter_box = net.get_bool("letter_box");
  graph.tiling = net.get_bool("tile") ? Tiling::single_scale : Tiling::none;
  graph.training_config = parse_training_config(net);
  net.reject_unknown_keys();

  const auto layer_sections = std::span(sections).subspan(1);
  std::ranges::for_each(layer_sections, validate_layer_type);
  try {
    for (Section& section : layer_sections) parse_layer(section, graph);
  } catch (const SizeMismatch& error) {
    const std::string prefix =
        input_size.w > 0 ? format_text("the requested size {}x{} does not fit ", input_size.w, input_size.h) : "";
    throw Error("{}{}; {}", prefix, error.what(), suggest_input_size(graph, layer_sections));
  }
  validate_heads(graph);
  if (graph.uses_tiles() && graph.get_head_indices().empty())
    throw Error(net.get_location("tile"), "tile=1 needs a detector; remove this line");
  return graph;
}

Graph read_graph(const Path& cfg_path, const LogCallback& warn, Shape input_size) {
  return parse_graph(read_lines(cfg_path), cfg_path.string(), warn, input_size);
}

}  // namespace nightjar
