#include "engine/executor.hpp"

#include <functional>

namespace nightjar {
namespace {

/// Views `count` floats in device memory as a [1, 1, 1, count] tensor, which generic ops broadcast.
Tensor make_broadcast_tensor(float* values, int count) {
  return {.data = values, .n = 1, .h = 1, .w = 1, .c = count, .pixel_stride = count};
}

/// The visitor that turns each op into its backend call.
class OpDispatcher {
 public:
  OpDispatcher(const ExecutionPlan& plan, Backend& backend, float candidate_threshold)
      : plan_(plan), backend_(backend), candidate_threshold_(candidate_threshold) {}

  void operator()(const plan_ops::FoldedConv& op) const {
    if (op.head && candidate_threshold_ > 0)
      return op.kernel->run_gated(get_tensor(op.input), get_tensor(op.output),
                                  {.first_channel = op.head->params.get_objectness_index(),
                                   .channel_stride = op.head->params.get_attribute_count(),
                                   .threshold = op.head->to_raw_threshold(candidate_threshold_)});
    op.kernel->run(get_tensor(op.input), get_tensor(op.residual), get_tensor(op.output));
  }

  void operator()(const plan_ops::InvertedResidual& op) const {
    const plan_ops::FoldedConv& first = op.convs.front();
    const plan_ops::FoldedConv& depthwise = op.convs[op.depthwise_index];
    const plan_ops::FoldedConv& last = op.convs.back();
    plan_.get_options().run_fused_block({.expand = &first != &depthwise ? first.kernel : nullptr,
                                         .depthwise = depthwise.kernel,
                                         .project = &last != &depthwise ? last.kernel : nullptr},
                                        get_tensor(first.input), get_tensor(last.residual), get_tensor(last.output));
  }

  void operator()(const plan_ops::LayerPair& op) const {
    const auto run_fused_pair = plan_.get_options().run_fused_pair;
    const Tensor input = get_tensor(op.first.input);
    if (const auto* conv = std::get_if<plan_ops::FoldedConv>(&op.second))
      return run_fused_pair({.first = op.first.kernel, .second = conv->kernel}, input, get_tensor(conv->residual),
                            get_tensor(conv->output));
    const auto& pool = std::get<plan_ops::MaxPoolForward>(op.second);
    run_fused_pair({.first = op.first.kernel, .pool_window = pool.window}, input, {}, get_tensor(pool.output));
  }

  void operator()(const plan_ops::ConvBatchNorm& op) const {
    backend_.conv_batch_norm_forward(op.geometry, op.weights, op.norm, get_tensor(op.input),
                                     get_tensor(op.pre_activation), get_tensor(op.residual), get_tensor(op.output));
  }

  void operator()(const plan_ops::ConvDgrad& op) const {
    backend_.conv_dgrad(op.geometry, op.weights, get_tensor(op.grad_output), get_tensor(op.grad_input), op.write_mode);
  }

  void operator()(const plan_ops::ConvWgrad& op) const {
    backend_.conv_wgrad(op.geometry, get_tensor(op.input), get_tensor(op.grad_output), op.grad_weight);
  }

  void operator()(const plan_ops::BatchNormForward& op) const {
    backend_.batch_norm_forward(op.norm, get_tensor(op.pre_activation), get_tensor(op.output));
  }

  void operator()(const plan_ops::BatchNormBackward& op) const {
    backend_.batch_norm_backward(op.norm, get_tensor(op.grad_output), get_tensor(op.pre_activation));
  }

  void operator()(const plan_ops::AddActivate& op) const {
    backend_.add_activate(get_tensor(op.a), get_tensor(op.b), op.activation, get_tensor(op.output));
  }

  void operator()(const plan_ops::ConcatCopy& op) const { copy_tensor(op.input, op.output); }
  void operator()(const plan_ops::Cast& op) const { copy_tensor(op.input, op.output); }

  void operator()(const plan_ops::Quantize& op) const {
    backend_.get_int8_kernels()->quantize(op.quantization, get_tensor(op.input), get_tensor(op.output));
  }

  void operator()(const plan_ops::ApplyDropout& op) const {
    backend_.dropout(op.mask, get_tensor(op.input), get_tensor(op.output), op.write_mode);
  }

  void operator()(const plan_ops::MaxPoolForward& op) const {
    backend_.max_pool(op.window, get_tensor(op.input), get_tensor(op.output));
  }

  void operator()(const plan_ops::MaxPoolBackward& op) const {
    backend_.max_pool_backward(op.window, get_tensor(op.input), get_tensor(op.output), get_tensor(op.grad_output),
                               get_tensor(op.grad_input));
  }

  void operator()(const plan_ops::UpsampleForward& op) const {
    backend_.upsample(op.scale, get_tensor(op.input), get_tensor(op.output));
  }

  void operator()(const plan_ops::UpsampleBackward& op) const {
    backend_.upsample_backward(op.scale, get_tensor(op.grad_output), get_tensor(op.grad_input));
  }

  void operator()(const plan_ops::Generic& op) const {
    backend_.apply_generic_op(op.op, {.a = get_tensor(op.a), .b = get_tensor(op.b), .output = get_tensor(op.output)},
                              op.write_mode);
  }

  void operator()(const plan_ops::BroadcastParameter& op) const {
    const Tensor values = make_broadcast_tensor(op.values, op.output.channel_count);
    backend_.apply_generic_op(generic_ops::Multiply{}, {.a = values, .output = get_tensor(op.output)},
                              WriteMode::overwrite);
  }

  void operator()(const plan_ops::BroadcastParameterBackward& op) const {
    const Tensor grad_values = make_broadcast_tensor(op.grad_values, op.grad_output.channel_count);
    backend_.apply_generic_op(generic_ops::ReduceSum{}, {.a = get_tensor(op.grad_output), .output = grad_values},
                              WriteMode::accumulate);
  }

  void operator()(const plan_ops::DetectionLoss& op) const {
    for (const auto& head : op.heads) {
      YoloLossParams loss = head.params;
      if (loss.head.params.use_task_aligned_loss)
        for (const auto& other : op.heads)
          loss.all_heads[loss.head_count++] = {.geometry = other.params.head,
                                               .logits = get_tensor(other.logits),
                                               .anchors = other.params.anchors,
                                               .mask = other.params.mask,
                                               .mask_size = other.params.mask_size};
      backend_.compute_yolo_loss(loss, get_tensor(head.logits), get_tensor(head.grad_logits), head.loss_sums);
    }
  }

  void operator()(const plan_ops::ClassifierLoss& op) const {
    const Tensor scores = get_tensor(op.scores);
    const Tensor losses{.data = &op.loss_sums->score_grad_squares,
                        .n = scores.n,
                        .h = 1,
                        .w = 1,
                        .c = 1,
                        .pixel_stride = sizeof(LossSums) / sizeof(float)};
    backend_.apply_generic_op(op.params, {.a = scores, .output = losses}, WriteMode::overwrite);
  }

 private:
  [[nodiscard]] Tensor get_tensor(TensorRef ref) const { return plan_.get_tensor(ref); }
  void copy_tensor(TensorRef input, TensorRef output) const {
    // add_activate() does not accept u8, and upsampling to the same size is also a copy.
    if (get_tensor(input).dtype == DataType::u8) return backend_.upsample(1, get_tensor(input), get_tensor(output));
    backend_.add_activate(get_tensor(input), {}, Activation::linear, get_tensor(output));
  }

  const ExecutionPlan& plan_;
  Backend& backend_;
  float candidate_threshold_;
};

}  // namespace

void enqueue_plan_ops(const ExecutionPlan& plan, Backend& backend, int first_op, int end_op,
                      float candidate_threshold) {
  const std::vector<PlannedOp>& ops = plan.get_ops();
  int first_unjoined = first_op;
  for (int op_index = first_op; op_index < end_op; ++op_index) {
    const PlannedOp& op = ops[op_index];
    const auto dispatch_op = [&] { std::visit(OpDispatcher(plan, backend, candidate_threshold), op.op); };
    backend.set_current_layer(op.layer, plan.get_section_index(op.layer));
    switch (op.stream) {
      case PlannedOp::Stream::main: dispatch_op(); break;
      case PlannedOp::Stream::side: backend.run_on_side_stream(std::cref(dispatch_op)); break;
    }
    // Side-stream ops are joined in order, each after its join_delay or after the last op of the range.
    const bool is_last_op = op_index + 1 == end_op;
    for (; first_unjoined <= op_index; ++first_unjoined) {
      if (!is_last_op && first_unjoined + ops[first_unjoined].join_delay > op_index) break;
      if (ops[first_unjoined].stream == PlannedOp::Stream::side) backend.join_side_stream();
    }
  }
  backend.set_current_layer(no_layer, no_layer);
}

}  // namespace nightjar
