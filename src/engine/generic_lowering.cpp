#include "engine/generic_lowering.hpp"

#include <algorithm>

namespace nightjar {
namespace {

/// The fraction of max_batches over which DropBlock ramps up to its full probability and block size.
constexpr float dropblock_ramp_fraction = .85F;

float get_inverse_area(Shape shape) { return 1 / static_cast<float>(shape.h * shape.w); }

}  // namespace

generic_ops::Op GenericLayerLowering::make_unary_op(int layer_index, bool is_backward) const {
  const Layer& layer = graph_.layers[layer_index];
  const Shape input_shape = graph_.get_shape(layer.inputs[0]);
  DropoutMask mask{.seed = seed_, .layer_index = static_cast<std::uint32_t>(layer_index)};
  if (const auto* unfused = layer.as<ActivationLayer>())
    return is_elementwise(unfused->activation) ? generic_ops::Op(generic_ops::ActivationOp{unfused->activation})
                                               : generic_ops::ChannelNormalize{.activation = unfused->activation};
  if (const auto* filter = layer.as<FixedFilter>()) {
    generic_ops::FixedFilter2d filter_op{*filter};
    filter_op.filter.is_transposed = filter->is_transposed != is_backward;
    return filter_op;
  }
  if (const auto* reorg = layer.as<Reorg>())
    return generic_ops::SpaceToDepth{.depth_shape = reorg->use_legacy_order ? input_shape : layer.shape,
                                     .stride = reorg->stride,
                                     .is_inverse = reorg->reverse != is_backward};
  if (const auto* crop = layer.as<Crop>())
    return generic_ops::CropOp{
        .rng = mask, .flip = crop->flip, .rescale_values = crop->rescale_values, .is_backward = is_backward};
  if (const auto* drop_block = layer.as<DropBlock>()) {
    mask.probability = drop_block->probability;
    return generic_ops::DropBlockOp{
        .rng = mask,
        .block_size = drop_block->block_size < 1 ? drop_block->block_size * static_cast<float>(input_shape.w)
                                                 : drop_block->block_size,
        .ramp_iterations =
            dropblock_ramp_fraction * static_cast<float>(graph_.training_config.lr_schedule.max_batches)};
  }
  // Only the backward pass of GlobalAvgPool uses this op; its forward pass is a ReduceSum.
  if (layer.as<GlobalAvgPool>()) return generic_ops::Multiply{.scale = get_inverse_area(input_shape)};
  if (layer.as<ChannelMaxPool>()) return generic_ops::ChannelMax{};
  if (layer.as<Reshape>()) return generic_ops::SpaceToDepth{};  // with stride 1
  throw Error(layer.location, "layer {} has no generic op", layer.section_index);
}

void GenericLayerLowering::emit_reduce_sum(int layer_index, float scale, TensorRef a, TensorRef b, TensorRef output,
                                           WriteMode write_mode) {
  const Tensor input_tensor = plan_.get_tensor(a);
  if (const Tensor output_tensor = plan_.get_tensor(output);
      input_tensor.h > output_tensor.h && input_tensor.w > output_tensor.w) {
    const TensorRef row_sums = plan_.add_tensor({.c = input_tensor.c, .h = input_tensor.h, .w = 1}, DataType::f32);
    emit_op(layer_index, {.op = generic_ops::ReduceSum{}, .a = a, .b = b, .output = row_sums});
    a = row_sums;
    b = {};
  }
  emit_op(layer_index,
          {.op = generic_ops::ReduceSum{.scale = scale}, .a = a, .b = b, .output = output, .write_mode = write_mode});
}

void GenericLayerLowering::lower_forward(int layer_index) {
  const Layer& layer = graph_.layers[layer_index];
  const TensorRef input = lowering_.get_input(layer_index);
  const TensorRef output = lowering_.create_output(layer_index);
  if (layer.as<Mul>()) {
    emit_op(layer_index,
            {.op = generic_ops::Multiply{}, .a = input, .b = lowering_.get_input(layer_index, 1), .output = output});
  } else if (layer.as<GlobalAvgPool>()) {
    emit_reduce_sum(layer_index, get_inverse_area(graph_.get_shape(layer.inputs[0])), input, {}, output,
                    WriteMode::overwrite);
  } else if (const auto* softmax = layer.as<Softmax>()) {
    const TensorRef log_sum_exp = plan_.add_tensor({.c = softmax->groups, .h = 1, .w = 1}, DataType::f32);
    const generic_ops::SoftmaxOp op{softmax->temperature};
    emit_op(layer_index, {.op = op, .a = input, .output = log_sum_exp});
    emit_op(layer_index, {.op = op, .a = input, .b = log_sum_exp, .output = output});
  } else {
    emit_op(layer_index, {.op = make_unary_op(layer_index, /*is_backward=*/false), .a = input, .output = output});
  }
}

void GenericLayerLowering::lower_backward(int layer_index, int input_index, GradientTracker& gradients) {
  const Layer& layer = graph_.layers[layer_index];
  const TensorRef grad_output = gradients.get_initialized_grad(layer_index, lowering_.get_output(layer_index));
  const auto get_operand = [&](int operand_index) {
    const TensorRef operand = lowering_.get_input(layer_index, operand_index);
    return layer.as<Mul>() ? operand.slice(0, std::min(operand.channel_count, grad_output.channel_count)) : operand;
  };
  const auto [grad_input, write_mode] = gradients.get_write_target(layer_index, get_operand(input_index));
  if (layer.as<Mul>() && input_index == 0) {
    emit_op(layer_index, {.op = generic_ops::Multiply{},
                          .a = grad_output,
                          .b = get_operand(1),
                          .output = grad_input,
                          .write_mode = write_mode});
  } else if (layer.as<Mul>()) {
    emit_reduce_sum(layer_index, /*scale=*/1, grad_output, get_operand(0), grad_input, write_mode);
  } else if (layer.as<ActivationLayer>() || layer.as<ChannelMaxPool>()) {
    emit_op(layer_index, {.op = make_unary_op(layer_index, /*is_backward=*/true),
                          .a = get_operand(0),
                          .b = grad_output,
                          .output = grad_input,
                          .write_mode = write_mode});
  } else {
    emit_op(layer_index, {.op = make_unary_op(layer_index, /*is_backward=*/true),
                          .a = grad_output,
                          .output = grad_input,
                          .write_mode = write_mode});
  }
}

BatchNormParams make_frozen_batch_norm(const ParameterOffsets& offsets, float* parameters) {
  const auto get_array = [&](Index offset) {
    return parameters && offsets.norm_channel_count > 0 ? parameters + (offset - offsets.biases) : nullptr;
  };
  return {.biases = parameters,
          .scales = get_array(offsets.scales),
          .running_mean = get_array(offsets.running_mean),
          .running_var = get_array(offsets.running_var)};
}

}  // namespace nightjar
