// Kernel checks of the layers other than convolutions.

#include <array>
#include <ranges>
#include <utility>

#include "backend/checks/batch_norm_case.hpp"
#include "backend/checks/check_families.hpp"
#include "base/format.hpp"

namespace nightjar {
namespace {

void check_batch_norm(KernelTestContext& context, int batch_size, Shape shape, Activation activation, NormKind kind) {
  const BatchNormCase norm_case(context, shape.c, activation, kind);
  const BatchNormParams& params = norm_case.params;
  const Tensor pre_activation = context.make_random_tensor(batch_size, shape, 4);
  const Tensor output = context.make_random_tensor(batch_size, shape);
  context.get_backend().batch_norm_forward(params, pre_activation, output);
  context.record_output(output);
  if (kind != NormKind::frozen)
    context.get_backend().batch_norm_backward(params, context.make_random_tensor(batch_size, shape), pre_activation);
  context.record_output(pre_activation);
  norm_case.record_outputs(context);
}

/// `b_shape` is empty for a unary op.
void check_generic_op(KernelTestContext& context, const generic_ops::Op& op, Shape a_shape, Shape b_shape,
                      Shape output_shape) {
  const generic_ops::OperandTensors operands{.a = context.make_random_tensor(2, a_shape, 2),
                                             .b = b_shape.c > 0 ? context.make_random_tensor(2, b_shape) : Tensor{},
                                             .output = context.make_random_tensor(2, output_shape)};
  for (const WriteMode write_mode : {WriteMode::overwrite, WriteMode::accumulate})
    context.get_backend().apply_generic_op(op, operands, write_mode);
  context.record_output(operands.output);
}

constexpr Shape large_shape{.c = 20, .h = 6, .w = 8};
constexpr Shape small_shape{.c = 20, .h = 3, .w = 4};
constexpr Shape single_pixel_shape{.c = 20, .h = 1, .w = 1};

void check_classification_loss(KernelTestContext& context, generic_ops::ClassificationLoss::Loss loss) {
  // The second image is a mix of two classes.
  generic_ops::ClassificationLoss op{
      .loss = loss,
      .scale = .5F,
      .label_smoothing = .125F,
      .targets = context.upload_array(
          std::vector<ClassTarget>{{.class_id = 19}, {.class_id = 0, .weight = .75F}, {.class_id = 9, .weight = .25F}}),
      .target_offsets = context.upload_array(std::vector{0, 1, 3}),
      .loss_scaler = context.upload_array(std::vector{LossScaler{.scale = 4}})};
  check_generic_op(context, op, single_pixel_shape, {}, single_pixel_shape);
  op.outputs_loss = true;
  check_generic_op(context, op, single_pixel_shape, {}, {.c = 1, .h = 1, .w = 1});
}

}  // namespace

void add_elementwise_checks(Checks& checks) {
  constexpr std::array<Shape, 6> shapes{{{.c = 1, .h = 3, .w = 5},
                                         {.c = 4, .h = 16, .w = 24},
                                         {.c = 24, .h = 20, .w = 20},
                                         {.c = 37, .h = 7, .w = 9},
                                         {.c = 64, .h = 8, .w = 12},
                                         {.c = 272, .h = 4, .w = 5}}};
  for (std::size_t i = 0; i < std::size(fused_activations); ++i) {
    const Activation activation = fused_activations[i].value;
    for (const NormKind kind : {NormKind::batch, NormKind::frozen, NormKind::bias, NormKind::none}) {
      const Shape shape = shapes[(i + std::to_underlying(kind)) % shapes.size()];
      checks.emplace_back(
          "batch norm",
          format_text("{}, kind {}, {} channels", fused_activations[i].name, std::to_underlying(kind), shape.c),
          [=](KernelTestContext& context) { check_batch_norm(context, 2, shape, activation, kind); });
    }
    checks.emplace_back("add and activation", fused_activations[i].name, [=](KernelTestContext& context) {
      for (const float scale : {4.F, 128.F, 16384.F}) {  // up to far beyond the overflow of e^x
        const Tensor a = context.make_random_tensor(2, shapes[i % shapes.size()], scale);
        const Tensor b = context.make_random_tensor(2, shapes[i % shapes.size()], scale);
        const Tensor output = context.make_random_tensor(2, shapes[i % shapes.size()], 1, DataType::f32);
        context.get_backend().add_activate(a, {}, activation, output);
        context.get_backend().add_activate(a, b, activation, b);
        context.get_backend().add_activate({}, {}, Activation::linear, a);
        for (const Tensor& result : {output, b, a}) context.record_output(result);
      }
    });
    checks.emplace_back(
        "dropout", format_text("{} channels", shapes[i % shapes.size()].c), [=](KernelTestContext& context) {
          const DropoutMask mask{
              .seed = context.upload_array(std::vector<std::uint32_t>{77}), .layer_index = 3, .probability = .3F};
          const Tensor input = context.make_random_tensor(2, shapes[i % shapes.size()]);
          const Tensor output = context.make_random_tensor(2, shapes[i % shapes.size()]);
          context.get_backend().dropout(mask, input, output, i % 2 == 0 ? WriteMode::overwrite : WriteMode::accumulate);
          context.record_output(output);
        });
  }
}

void add_resampling_checks(Checks& checks) {
  for (const auto [channel_count, kernel_size, stride, padding] : std::to_array<std::array<int, 4>>(
           {{3, 2, 2, 1}, {32, 2, 2, 0}, {21, 2, 1, 1}, {40, 3, 2, 2}, {16, 5, 1, 4}, {7, 13, 1, 12}})) {
    checks.emplace_back("max pool", format_text("size {} stride {} padding {}", kernel_size, stride, padding),
                        [=](KernelTestContext& context) {
                          const Window window{.size = kernel_size, .stride = stride, .pad_begin = padding / 2};
                          const Shape input_shape{.c = channel_count, .h = 9, .w = 12};
                          const Shape output_shape{.c = channel_count,
                                                   .h = (input_shape.h + padding - kernel_size) / stride + 1,
                                                   .w = (input_shape.w + padding - kernel_size) / stride + 1};
                          const Tensor input = context.make_random_tensor(2, input_shape);
                          const Tensor output = context.make_random_tensor(2, output_shape);
                          const Tensor grad_input = context.make_random_tensor(2, input_shape);
                          context.get_backend().max_pool(window, input, output);
                          context.get_backend().max_pool_backward(
                              window, input, output, context.make_random_tensor(2, output_shape), grad_input);
                          context.record_output(output);
                          context.record_output(grad_input);
                        });
    checks.emplace_back(
        "upsample", format_text("{} channels, stride {}", channel_count, stride + 1), [=](KernelTestContext& context) {
          const Tensor input = context.make_random_tensor(2, {.c = channel_count, .h = 3, .w = 5});
          const Tensor output =
              context.make_random_tensor(2, {.c = channel_count, .h = 3 * (stride + 1), .w = 5 * (stride + 1)});
          context.get_backend().upsample(.5F, input, output);
          context.get_backend().upsample_backward(2, output, input);
          context.record_output(output);
          context.record_output(input);
        });
  }
}

void add_generic_op_checks(Checks& checks) {
  using namespace generic_ops;
  const auto add_check = [&](const char* name, const Op& op, Shape a_shape, Shape b_shape, Shape output_shape) {
    checks.emplace_back("generic ops", name, [=](KernelTestContext& context) {
      check_generic_op(context, op, a_shape, b_shape, output_shape);
    });
  };
  add_check("multiply", Multiply{}, large_shape, single_pixel_shape, large_shape);
  add_check("reduce sum", ReduceSum{.scale = .5F}, large_shape, large_shape, single_pixel_shape);
  add_check("gelu", ActivationOp{UnfusedActivation::gelu}, large_shape, {}, large_shape);
  add_check("elu backward", ActivationOp{UnfusedActivation::elu}, large_shape, large_shape, large_shape);
  add_check("channel normalize", ChannelNormalize{.activation = UnfusedActivation::normalize_softmax}, large_shape, {},
            large_shape);
  add_check("blur",
            FixedFilter2d{{.kind = FixedFilter::Kind::blur, .size = 3, .stride_x = 2, .stride_y = 2, .padding = 2}},
            large_shape, {}, small_shape);
  add_check("average pool backward",
            FixedFilter2d{{.kind = FixedFilter::Kind::mean,
                           .size = 3,
                           .stride_x = 2,
                           .stride_y = 2,
                           .padding = 2,
                           .is_transposed = true}},
            small_shape, {}, large_shape);
  add_check("channel max", ChannelMax{}, large_shape, {}, {.c = 3, .h = 6, .w = 8});
  add_check("reorg", SpaceToDepth{.depth_shape = large_shape, .stride = 2}, large_shape, {}, {.c = 80, .h = 3, .w = 4});
  add_check("crop", CropOp{.rescale_values = true}, large_shape, {}, small_shape);
  add_check("softmax", SoftmaxOp{}, single_pixel_shape, {.c = 2, .h = 1, .w = 1}, single_pixel_shape);
}

void add_training_op_checks(Checks& checks) {
  using namespace generic_ops;
  const auto create_rng = [](KernelTestContext& context) {
    return DropoutMask{
        .seed = context.upload_array(std::vector<std::uint32_t>{77, 5}), .layer_index = 3, .probability = .3F};
  };
  checks.emplace_back("generic ops", "random crop", [=](KernelTestContext& context) {
    CropOp op{.rng = create_rng(context), .flip = true, .rescale_values = true};
    check_generic_op(context, op, large_shape, {}, small_shape);
    op.is_backward = true;
    check_generic_op(context, op, small_shape, {}, large_shape);
  });
  checks.emplace_back("generic ops", "DropBlock", [=](KernelTestContext& context) {
    check_generic_op(context, DropBlockOp{.rng = create_rng(context), .block_size = 6, .ramp_iterations = 10},
                     large_shape, {}, large_shape);
  });
  using enum ClassificationLoss::Loss;
  for (const ClassificationLoss::Loss loss : {cross_entropy, squared_error, smooth_l1})
    checks.emplace_back("generic ops", format_text("classification loss {}", std::to_underlying(loss)),
                        [=](KernelTestContext& context) { check_classification_loss(context, loss); });
}

}  // namespace nightjar
