#include "engine/lowering.hpp"

#include <algorithm>
#include <ranges>

namespace nightjar {

Lowering::Lowering(const Graph& graph, DataType dtype, ExecutionPlan& plan)
    : graph_(graph), dtype_(dtype), plan_(plan), outputs_(graph.size() + 1) {
  plan_.set_section_indices({std::from_range, graph.layers | std::views::transform(&Layer::section_index)});
  plan_.mark_input(create_output(network_input));
}

TensorRef Lowering::create_output(int layer) {
  const TensorRef output = plan_.add_tensor(graph_.get_shape(layer), dtype_);
  plan_.get_buffer(output).layer = layer;
  set_output(layer, output);
  return output;
}

void Lowering::lower_route(int layer, const Route& route) {
  const auto select_group = [&](int source_layer) {
    const int channel_count = get_output(source_layer).channel_count / route.groups;
    return get_output(source_layer).slice(route.group_id * channel_count, channel_count);
  };
  const std::vector<int>& source_layers = graph_.layers[layer].inputs;
  if (source_layers.size() == 1) {
    set_output(layer, select_group(source_layers[0]));
    return;
  }
  const TensorRef output = create_output(layer);
  int channel_offset = 0;
  for (const int source_layer : source_layers) {
    const TensorRef input = select_group(source_layer);
    plan_.add_op(layer, plan_ops::ConcatCopy{.source_layer = source_layer,
                                             .input = input,
                                             .output = output.slice(channel_offset, input.channel_count)});
    channel_offset += input.channel_count;
  }
}

void Lowering::emit_input_sum(int layer, Activation activation, TensorRef output) {
  using plan_ops::AddActivate;
  const int input_count = static_cast<int>(graph_.layers[layer].inputs.size());
  if (input_count == 1) {
    plan_.add_op(layer, AddActivate{.a = get_input(layer), .activation = activation, .output = output});
    return;
  }
  if (input_count == 2 && get_input(layer, 1).channel_count >= output.channel_count) {
    const TensorRef residual = get_input(layer, 1).slice(0, output.channel_count);
    plan_.add_op(layer, AddActivate{.a = get_input(layer), .b = residual, .activation = activation, .output = output});
    return;
  }
  plan_.add_op(layer, AddActivate{.a = get_input(layer), .output = output});
  for (int input_index = 1; input_index < input_count; ++input_index) {
    const TensorRef input = get_input(layer, input_index);
    const TensorRef sum = output.slice(0, std::min(output.channel_count, input.channel_count));
    plan_.add_op(layer, AddActivate{.a = sum, .b = input.slice(0, sum.channel_count), .output = sum});
  }
  if (activation != Activation::linear)
    plan_.add_op(layer, AddActivate{.a = output, .activation = activation, .output = output});
}

void Lowering::lower_max_pool(int layer, const MaxPool& pool) {
  plan_.add_op(layer, plan_ops::MaxPoolForward{
                          .window = pool.window, .input = get_input(layer), .output = create_output(layer)});
}

void Lowering::lower_upsample(int layer, const Upsample& upsample) {
  plan_.add_op(layer, plan_ops::UpsampleForward{
                          .scale = upsample.scale, .input = get_input(layer), .output = create_output(layer)});
}

TensorRef Lowering::lower_head(int layer) {
  const TensorRef logits = plan_.add_tensor(graph_.get_shape(layer), DataType::f32);
  plan_.add_op(layer, plan_ops::Cast{.input = get_input(layer), .output = logits});
  set_output(layer, logits);
  return logits;
}

std::size_t get_max_workspace_bytes(const Graph& graph, const Backend& backend) {
  std::size_t bytes = 0;
  for (const Layer& layer : graph.layers)
    if (const Conv* conv = layer.as<Conv>())
      bytes = std::max(bytes,
                       backend.get_workspace_bytes(conv->geometry, graph.get_shape(layer.inputs[0]).c, conv->filters));
  return bytes;
}

}  // namespace nightjar
