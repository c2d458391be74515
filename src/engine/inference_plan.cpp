#include "engine/inference_plan.hpp"

#include <algorithm>

#include "engine/generic_lowering.hpp"
#include "engine/passes.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {
namespace {

class InferencePlanBuilder {
 public:
  InferencePlanBuilder(const Graph& graph, DataType dtype, std::span<const DeviceArray<float>> layer_parameters,
                       InferencePlan& result)
      : graph_(graph),
        layer_parameters_(layer_parameters),
        result_(result),
        plan_(result.execution),
        lowering_(graph, dtype, plan_) {}

  void build(const InferenceOptions& options) {
    const int last_layer = graph_.size() - 1;
    result_.input = lowering_.get_output(network_input);
    result_.head_logits.resize(graph_.size());
    for (int layer = 0; layer <= last_layer; ++layer)
      std::visit([&](const auto& op) { lower_layer(layer, op); }, graph_.layers[layer].op);
    plan_.mark_output(result_.output = lowering_.get_output(last_layer));
    for (int layer = 0; options.keeps_layer_outputs && layer <= last_layer; ++layer)
      plan_.mark_output(result_.layer_outputs.emplace_back(lowering_.get_output(layer)));

    select_dtypes(plan_, graph_, options.fp32_layers);
    fuse_residuals(plan_, graph_);
    fuse_inverted_residual_blocks(plan_);
    if (!options.calibration) fuse_layer_pairs(plan_);
    eliminate_copies(plan_);
    if (options.calibration) quantize_to_int8(plan_, graph_, *options.calibration);
    result_.forward_op_count = plan_.get_op_count();
    if (!options.keeps_layer_outputs) mark_head_convs();

    if (const auto* head = graph_.layers[last_layer].as<DetectionHead>();
        head &&
        visit_head(head->params, [&]<class Head>(Head /*head*/) { return Head::has_sigmoid_output(head->params); }))
      plan_.mark_output(result_.output = emit_head_activation(last_layer, *head));
    result_.activation_bytes = plan_memory(plan_);
  }

 private:
  void lower_layer(int layer, const Conv& conv) {
    plan_.add_op(layer, plan_ops::FoldedConv{.layer = layer,
                                             .geometry = conv.geometry,
                                             .epilogue = {.activation = conv.activation},
                                             .input = lowering_.get_input(layer),
                                             .output = lowering_.create_output(layer)});
  }

  void lower_layer(int layer, const MaxPool& pool) { lowering_.lower_max_pool(layer, pool); }
  void lower_layer(int layer, const Route& route) { lowering_.lower_route(layer, route); }
  void lower_layer(int layer, const Shortcut& shortcut) {
    lowering_.emit_input_sum(layer, shortcut.activation, lowering_.create_output(layer));
  }
  void lower_layer(int layer, const Upsample& upsample) { lowering_.lower_upsample(layer, upsample); }
  // In inference, Dropout, DropBlock and Cost are the identity.
  void lower_layer(int layer, const Dropout& /*dropout*/) { lowering_.set_output(layer, lowering_.get_input(layer)); }
  void lower_layer(int layer, const DetectionHead& /*head*/) {
    plan_.mark_output(result_.head_logits[layer] = lowering_.lower_head(layer));
  }

  void lower_layer(int layer, const DropBlock& /*drop_block*/) { lower_layer(layer, Dropout{}); }
  void lower_layer(int layer, const Cost& /*cost*/) { lower_layer(layer, Dropout{}); }
  void lower_layer(int layer, const auto& /*generic_layer*/) {
    GenericLayerLowering(graph_, plan_, lowering_).lower_forward(layer);
  }

  void lower_layer(int layer, const BatchNorm& norm) {
    plan_.add_op(
        layer, plan_ops::BatchNormForward{.norm = make_frozen_batch_norm(norm.offsets, layer_parameters_[layer].data()),
                                          .pre_activation = lowering_.get_input(layer),
                                          .output = lowering_.create_output(layer)});
  }

  void lower_layer(int layer, const ImplicitParameter& /*implicit*/) {
    plan_.add_op(layer, plan_ops::BroadcastParameter{.values = layer_parameters_[layer].data(),
                                                     .output = lowering_.create_output(layer)});
  }

  void mark_head_convs() {
    for (const int head_layer : graph_.get_head_indices()) {
      const int input_layer = graph_.layers[head_layer].inputs.front();
      const auto reads_input = [&](const Layer& layer) { return std::ranges::contains(layer.inputs, input_layer); };
      if (std::ranges::count_if(graph_.layers, reads_input) > 1) continue;
      for (PlannedOp& op : plan_.get_ops())
        if (auto* conv = std::get_if<plan_ops::FoldedConv>(&op.op); conv && conv->layer == input_layer)
          conv->head = graph_.get_head_geometry(head_layer);
    }
  }

  /// Applies the sigmoid to every attribute except the box width and height.
  TensorRef emit_head_activation(int layer, const DetectionHead& head) {
    const TensorRef logits = lowering_.get_output(layer);
    const TensorRef output = plan_.add_tensor(graph_.get_shape(layer), DataType::f32);
    plan_.add_op(layer, plan_ops::AddActivate{.a = logits, .activation = Activation::logistic, .output = output});
    // Restores the raw width and height: one slice of two channels if they are adjacent, otherwise two of one.
    const int stride = head.params.get_box_stride();
    const int slice_size = stride == 1 ? 2 : 1;
    for (int first_channel = 0; first_channel < logits.channel_count;
         first_channel += head.params.get_attribute_count())
      for (int attribute = 2 * stride; attribute < 4 * stride; attribute += slice_size * stride)
        plan_.add_op(layer, plan_ops::AddActivate{.a = logits.slice(first_channel + attribute, slice_size),
                                                  .output = output.slice(first_channel + attribute, slice_size)});
    return output;
  }

  const Graph& graph_;
  std::span<const DeviceArray<float>> layer_parameters_;
  InferencePlan& result_;
  ExecutionPlan& plan_;
  Lowering lowering_;
};

}  // namespace

std::vector<plan_ops::FoldedConv*> InferencePlan::list_convs() {
  std::vector<plan_ops::FoldedConv*> convs;
  for (PlannedOp& op : execution.get_ops()) {
    if (auto* conv = std::get_if<plan_ops::FoldedConv>(&op.op)) convs.push_back(conv);
    if (auto* block = std::get_if<plan_ops::InvertedResidual>(&op.op))
      for (plan_ops::FoldedConv& conv : block->convs) convs.push_back(&conv);
    if (auto* pair = std::get_if<plan_ops::LayerPair>(&op.op)) {
      convs.push_back(&pair->first);
      if (auto* conv = std::get_if<plan_ops::FoldedConv>(&pair->second)) convs.push_back(conv);
    }
  }
  return convs;
}

bool InferencePlan::has_output_aliasing_input() const {
  const auto aliases_input = [&](TensorRef ref) {
    return ref && execution.resolve_to_root(ref).buffer_index == input.buffer_index;
  };
  return aliases_input(output) || std::ranges::any_of(head_logits, aliases_input);
}

InferencePlan build_inference_plan(const Graph& graph, const Backend& backend, int batch_size,
                                   std::span<const DeviceArray<float>> layer_parameters,
                                   const InferenceOptions& options) {
  InferencePlan result{.execution = ExecutionPlan(batch_size, backend.get_plan_options())};
  InferencePlanBuilder(graph, backend.get_dtype(), layer_parameters, result).build(options);
  return result;
}

InferencePlan build_unbound_inference_plan(const Graph& graph, const Backend& backend, int batch_size,
                                           const InferenceOptions& options) {
  return build_inference_plan(graph, backend, batch_size, std::vector<DeviceArray<float>>(graph.size()), options);
}

}  // namespace nightjar
