#include "engine/training_plan.hpp"

#include "engine/backward_lowering.hpp"
#include "engine/generic_lowering.hpp"
#include "engine/passes.hpp"

namespace nightjar {
namespace {

class TrainingPlanBuilder {
 public:
  TrainingPlanBuilder(const Graph& graph, DataType dtype, const TrainingBindings& bindings, TrainingPlan& result)
      : graph_(graph),
        dtype_(dtype),
        bindings_(bindings),
        result_(result),
        plan_(result.execution),
        lowering_(graph, dtype, plan_),
        generic_lowering_(graph, plan_, lowering_, bindings.seed),
        last_frozen_layer_(graph.find_last_frozen_layer()) {}

  void build() {
    const int last_layer = graph_.size() - 1;
    result_.input = lowering_.get_output(network_input);
    for (int layer = 0; layer <= last_layer; ++layer)
      std::visit([&](const auto& op) { lower_layer(layer, op); }, graph_.layers[layer].op);
    plan_.mark_output(result_.output = lowering_.get_output(last_layer));

    select_dtypes(plan_, graph_);
    fuse_residuals(plan_, graph_);
    eliminate_copies(plan_);
    result_.forward_op_count = plan_.get_op_count();

    if (!graph_.layers[last_layer].is_loss())
      plan_.mark_input(result_.grad_output = plan_.add_tensor(graph_.get_shape(last_layer), DataType::f32));
    append_backward_ops(graph_, bindings_, lowering_, result_.grad_output, plan_);
    assign_streams(plan_);
    result_.activation_bytes = plan_memory(plan_);
  }

 private:
  using LossKind = generic_ops::ClassificationLoss::Loss;

  TensorRef create_pre_activation(int layer) { return plan_.add_tensor(graph_.get_shape(layer), dtype_); }

  [[nodiscard]] BatchNormParams make_batch_norm_params(int layer, const ParameterOffsets& offsets,
                                                       Activation activation) const {
    BatchNormParams norm = make_frozen_batch_norm(offsets, bindings_.get_parameter(offsets.biases));
    norm.activation = activation;
    norm.grad_bias = bindings_.get_grad(offsets.biases);
    if (offsets.norm_channel_count == 0) return norm;
    norm.grad_scale = bindings_.get_grad(offsets.scales);
    norm.batch_statistics = layer > last_frozen_layer_ ? bindings_.batch_statistics[layer] : nullptr;
    norm.momentum = bindings_.batch_norm_momentum;
    return norm;
  }

  /// Sums the layer's inputs into a temporary, which the backward pass overwrites, and applies `norm` to it.
  void emit_normalized_input_sum(int layer, const BatchNormParams& norm) {
    const TensorRef pre_activation = create_pre_activation(layer);
    lowering_.emit_input_sum(layer, Activation::linear, pre_activation);
    plan_.add_op(layer, plan_ops::BatchNormForward{
                            .norm = norm, .pre_activation = pre_activation, .output = lowering_.create_output(layer)});
  }

  /// Returns the output array of the next loss layer.
  LossSums* take_loss_sums() {
    return bindings_.loss_sums ? bindings_.loss_sums + Index{next_loss_index_++} * plan_.get_batch_size() : nullptr;
  }

  void emit_classifier_loss(int layer, LossKind kind, float scale) {
    generic_ops::ClassificationLoss params = bindings_.classifier_loss;
    params.loss = kind;
    params.scale = scale;
    params.label_smoothing = graph_.training_config.augment.label_smooth_eps;
    params.outputs_loss = true;
    plan_.add_op(layer, plan_ops::ClassifierLoss{
                            .params = params, .scores = lowering_.get_output(layer), .loss_sums = take_loss_sums()});
  }

  void lower_layer(int layer, const Conv& conv) {
    plan_.add_op(layer, plan_ops::ConvBatchNorm{.geometry = conv.geometry,
                                                .weights = bindings_.get_parameter(conv.offsets.weights),
                                                .norm = make_batch_norm_params(layer, conv.offsets, conv.activation),
                                                .input = lowering_.get_input(layer),
                                                .pre_activation = create_pre_activation(layer),
                                                .output = lowering_.create_output(layer)});
  }

  void lower_layer(int layer, const MaxPool& pool) { lowering_.lower_max_pool(layer, pool); }
  void lower_layer(int layer, const Route& route) { lowering_.lower_route(layer, route); }
  void lower_layer(int layer, const Upsample& upsample) { lowering_.lower_upsample(layer, upsample); }
  void lower_layer(int layer, const auto& /*generic_layer*/) { generic_lowering_.lower_forward(layer); }

  void lower_layer(int layer, const Shortcut& shortcut) {
    if (shortcut.activation == Activation::linear) {
      lowering_.emit_input_sum(layer, Activation::linear, lowering_.create_output(layer));
    } else {
      // A batch norm without parameters applies only the activation, and has a backward op for it.
      emit_normalized_input_sum(layer, {.activation = shortcut.activation});
    }
  }

  void lower_layer(int layer, const BatchNorm& batch_norm) {
    emit_normalized_input_sum(layer, make_batch_norm_params(layer, batch_norm.offsets, Activation::linear));
  }

  void lower_layer(int layer, const Dropout& dropout) {
    if (dropout.probability == 0) return lowering_.set_output(layer, lowering_.get_input(layer));
    const DropoutMask mask{
        .seed = bindings_.seed, .layer_index = static_cast<std::uint32_t>(layer), .probability = dropout.probability};
    plan_.add_op(layer,
                 plan_ops::ApplyDropout{
                     .mask = mask, .input = lowering_.get_input(layer), .output = lowering_.create_output(layer)});
  }

  void lower_layer(int layer, const ImplicitParameter& implicit) {
    plan_.add_op(layer, plan_ops::BroadcastParameter{.values = bindings_.get_parameter(implicit.offsets.biases),
                                                     .output = lowering_.create_output(layer)});
  }

  void lower_layer(int layer, const Softmax& /*softmax*/) {
    generic_lowering_.lower_forward(layer);
    emit_classifier_loss(layer, LossKind::cross_entropy, /*scale=*/1);
  }

  void lower_layer(int layer, const Cost& cost) {
    lowering_.set_output(layer, lowering_.get_input(layer));
    emit_classifier_loss(layer, cost.use_smooth_l1 ? LossKind::smooth_l1 : LossKind::squared_error, cost.scale);
  }

  void lower_layer(int layer, const DetectionHead& /*head*/) {
    YoloLossParams params = bindings_.head_losses[detection_loss_.heads.size()];
    params.head = graph_.get_head_geometry(layer);
    const TensorRef grad_logits = plan_.add_tensor(graph_.get_shape(layer), DataType::f32);
    const TensorRef logits = lowering_.lower_head(layer);
    detection_loss_.heads.push_back({.layer = layer,
                                     .params = params,
                                     .logits = logits,
                                     .grad_logits = grad_logits,
                                     .loss_sums = take_loss_sums()});
    if (layer == graph_.get_head_indices().back()) plan_.add_op(layer, detection_loss_);
  }

  const Graph& graph_;
  DataType dtype_;
  const TrainingBindings& bindings_;
  TrainingPlan& result_;
  ExecutionPlan& plan_;
  Lowering lowering_;
  GenericLayerLowering generic_lowering_;
  plan_ops::DetectionLoss detection_loss_;
  int last_frozen_layer_, next_loss_index_ = 0;
};

}  // namespace

TrainingPlan build_training_plan(const Graph& graph, const Backend& backend, const TrainingBindings& bindings,
                                 int batch_size) {
  TrainingPlan result{.execution = ExecutionPlan(batch_size, backend.get_plan_options())};
  TrainingPlanBuilder(graph, backend.get_dtype(), bindings, result).build();
  return result;
}

TrainingPlan build_unbound_training_plan(const Graph& graph, const Backend& backend, int batch_size) {
  const TrainingBindings null_bindings{.batch_statistics = std::vector<float*>(graph.size()),
                                       .head_losses = std::vector<YoloLossParams>(graph.get_head_indices().size())};
  return build_training_plan(graph, backend, null_bindings, batch_size);
}

}  // namespace nightjar
