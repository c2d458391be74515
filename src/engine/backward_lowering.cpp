#include "engine/backward_lowering.hpp"

#include <algorithm>

#include "engine/generic_lowering.hpp"

namespace nightjar {
namespace {

/// Each lower_layer() overload emits a layer's backward ops. It takes the saved tensors from the layer's forward ops.
class BackwardLowering {
 public:
  BackwardLowering(const Graph& graph, const TrainingBindings& bindings, Lowering& lowering, ExecutionPlan& plan)
      : graph_(graph),
        bindings_(bindings),
        lowering_(lowering),
        plan_(plan),
        forward_op_count_(plan.get_op_count()),
        gradients_(plan),
        generic_lowering_(graph, plan, lowering, bindings.seed) {
    const int last_frozen_layer = graph.find_last_frozen_layer();
    for (int layer = 0; layer < graph.size(); ++layer) {
      const bool has_parameters = graph.layers[layer].as<Conv>() || graph.find_parameter_offsets(layer);
      const bool has_trainable_input =
          std::ranges::any_of(graph.layers[layer].inputs, [&](int input) { return requires_grad(input); });
      requires_grad_.push_back(layer > last_frozen_layer && (has_parameters || has_trainable_input));
    }
  }

  void lower_graph(TensorRef grad_output) {
    const int last_layer = graph_.size() - 1;
    if (grad_output) gradients_.accumulate_grad(last_layer, grad_output, lowering_.get_output(last_layer));
    for (int layer = last_layer; layer >= 0; --layer)
      if (requires_grad(layer) && !graph_.layers[layer].options.onlyforward &&
          (graph_.layers[layer].is_loss() || gradients_.has_grad(lowering_.get_output(layer))))
        std::visit([&](const auto& op) { lower_layer(layer, op); }, graph_.layers[layer].op);
  }

 private:
  /// Whether a trainable parameter affects the output of `layer`.
  [[nodiscard]] bool requires_grad(int layer) const { return layer != network_input && requires_grad_[layer]; }
  [[nodiscard]] bool input_requires_grad(int layer, int input_index = 0) const {
    return requires_grad(graph_.layers[layer].inputs[input_index]);
  }
  TensorRef get_grad_output(int layer) { return gradients_.get_initialized_grad(layer, lowering_.get_output(layer)); }

  /// Returns copies, because adding an op invalidates references into the plan.
  template <class Kind>
  [[nodiscard]] std::vector<Kind> list_forward_ops(int layer) const {
    const std::span<const PlannedOp> forward_ops = std::span(plan_.get_ops()).first(forward_op_count_);
    std::vector<Kind> matches;
    for (const PlannedOp& op : std::ranges::equal_range(forward_ops, layer, {}, &PlannedOp::layer))
      if (const Kind* match = op.as<Kind>()) matches.push_back(*match);
    return matches;
  }

  template <class Kind>
  [[nodiscard]] Kind get_forward_op(int layer) const {
    return list_forward_ops<Kind>(layer).at(0);
  }

  /// Returns the gradient of the forward op's pre_activation, which overwrites that tensor.
  template <class Kind>
  TensorRef emit_batch_norm_backward(int layer, const Kind& forward) {
    plan_.add_op(layer, plan_ops::BatchNormBackward{.norm = forward.norm,
                                                    .grad_output = get_grad_output(layer),
                                                    .pre_activation = forward.pre_activation});
    return forward.pre_activation;
  }

  /// Accumulates the gradient of the layer's ClassifierLoss into that of its scores.
  void emit_classifier_loss_backward(int layer) {
    auto loss = get_forward_op<plan_ops::ClassifierLoss>(layer);
    loss.params.outputs_loss = false;
    const auto [grad_scores, write_mode] = gradients_.get_write_target(layer, loss.scores);
    plan_.add_op(
        layer, plan_ops::Generic{.op = loss.params, .a = loss.scores, .output = grad_scores, .write_mode = write_mode});
  }

  void lower_layer(int layer, const Conv& conv) {
    const auto forward = get_forward_op<plan_ops::ConvBatchNorm>(layer);
    const TensorRef grad_output = emit_batch_norm_backward(layer, forward);
    plan_.add_op(layer, plan_ops::ConvWgrad{.geometry = conv.geometry,
                                            .input = forward.input,
                                            .grad_output = grad_output,
                                            .grad_weight = bindings_.get_grad(conv.offsets.weights)});
    if (!input_requires_grad(layer)) return;
    const auto [grad_input, write_mode] = gradients_.get_write_target(layer, forward.input);
    plan_.add_op(layer, plan_ops::ConvDgrad{.geometry = conv.geometry,
                                            .weights = forward.weights,
                                            .grad_output = grad_output,
                                            .grad_input = grad_input,
                                            .write_mode = write_mode});
  }

  void lower_layer(int layer, const MaxPool& pool) {
    const TensorRef input = lowering_.get_input(layer);
    const TensorRef grad_output = get_grad_output(layer);
    const TensorRef grad_input = gradients_.get_initialized_grad(layer, input);
    plan_.add_op(layer, plan_ops::MaxPoolBackward{.window = pool.window,
                                                  .input = input,
                                                  .output = lowering_.get_output(layer),
                                                  .grad_output = grad_output,
                                                  .grad_input = grad_input});
  }

  // An input that was concatenated in place shares its gradient with the output, and needs no op.
  void lower_layer(int layer, const Route& /*route*/) {
    for (const plan_ops::ConcatCopy& copy : list_forward_ops<plan_ops::ConcatCopy>(layer))
      if (requires_grad(copy.source_layer))
        gradients_.accumulate_grad(layer, gradients_.get_initialized_grad(layer, copy.output), copy.input);
  }

  void lower_layer(int layer, const Shortcut& shortcut) {
    const TensorRef grad_sum = shortcut.activation == Activation::linear
                                   ? get_grad_output(layer)
                                   : emit_batch_norm_backward(layer, get_forward_op<plan_ops::BatchNormForward>(layer));
    // After fuse_residuals(), the first input is a view of the output, and already has its gradient.
    const bool is_fused = list_forward_ops<plan_ops::AddActivate>(layer).empty();
    const int input_count = static_cast<int>(graph_.layers[layer].inputs.size());
    for (int input_index = is_fused ? 1 : 0; input_index < input_count; ++input_index) {
      if (!input_requires_grad(layer, input_index)) continue;
      const TensorRef whole_input = lowering_.get_input(layer, input_index);
      const TensorRef input = whole_input.slice(0, std::min(whole_input.channel_count, grad_sum.channel_count));
      const TensorRef grad = grad_sum.slice(0, input.channel_count);
      // A fused convolution also reads grad_sum, but does so before any op accumulates into the alias.
      const bool is_last_input = input_index == input_count - 1;
      if (!is_last_input || !gradients_.alias_grad(grad, input)) gradients_.accumulate_grad(layer, grad, input);
    }
  }

  void lower_layer(int layer, const Upsample& upsample) {
    const TensorRef grad_output = get_grad_output(layer);
    const TensorRef grad_input = gradients_.get_initialized_grad(layer, lowering_.get_input(layer));
    plan_.add_op(layer, plan_ops::UpsampleBackward{
                            .scale = upsample.scale, .grad_output = grad_output, .grad_input = grad_input});
  }

  void lower_layer(int layer, const Dropout& dropout) {
    if (dropout.probability == 0) return;  // its output is its input
    const auto forward = get_forward_op<plan_ops::ApplyDropout>(layer);
    const TensorRef grad_output = get_grad_output(layer);
    const auto [grad_input, write_mode] = gradients_.get_write_target(layer, forward.input);
    plan_.add_op(layer,
                 plan_ops::ApplyDropout{
                     .mask = forward.mask, .input = grad_output, .output = grad_input, .write_mode = write_mode});
  }

  void lower_layer(int layer, const auto& /*generic_layer*/) {
    for (int input_index = 0; input_index < std::ssize(graph_.layers[layer].inputs); ++input_index)
      if (input_requires_grad(layer, input_index)) generic_lowering_.lower_backward(layer, input_index, gradients_);
  }

  void lower_layer(int layer, const BatchNorm& /*batch_norm*/) {
    const TensorRef grad_input = emit_batch_norm_backward(layer, get_forward_op<plan_ops::BatchNormForward>(layer));
    if (input_requires_grad(layer)) gradients_.accumulate_grad(layer, grad_input, lowering_.get_input(layer));
  }

  void lower_layer(int layer, const ImplicitParameter& implicit) {
    plan_.add_op(layer,
                 plan_ops::BroadcastParameterBackward{.grad_output = get_grad_output(layer),
                                                      .grad_values = bindings_.get_grad(implicit.offsets.biases)});
  }

  // As in Darknet, the gradient of the softmax output is passed to its input unchanged.
  void lower_layer(int layer, const Softmax& /*softmax*/) {
    emit_classifier_loss_backward(layer);
    gradients_.accumulate_grad(layer, get_grad_output(layer), lowering_.get_input(layer));
  }

  void lower_layer(int layer, const Cost& /*cost*/) { emit_classifier_loss_backward(layer); }

  void lower_layer(int layer, const DetectionHead& /*head*/) {
    const auto loss = get_forward_op<plan_ops::DetectionLoss>(graph_.get_head_indices().back());
    const TensorRef grad_logits =
        std::ranges::find(loss.heads, layer, &plan_ops::DetectionLoss::Head::layer)->grad_logits;
    if (const TensorRef input = lowering_.get_input(layer); !gradients_.alias_grad(grad_logits, input))
      gradients_.accumulate_grad(layer, grad_logits, input);
  }

  const Graph& graph_;
  const TrainingBindings& bindings_;
  const Lowering& lowering_;
  ExecutionPlan& plan_;
  int forward_op_count_;
  GradientTracker gradients_;
  GenericLayerLowering generic_lowering_;
  std::vector<bool> requires_grad_;  // indexed by layer
};

}  // namespace

void append_backward_ops(const Graph& graph, const TrainingBindings& bindings, Lowering& lowering,
                         TensorRef grad_output, ExecutionPlan& plan) {
  BackwardLowering(graph, bindings, lowering, plan).lower_graph(grad_output);
}

}  // namespace nightjar
