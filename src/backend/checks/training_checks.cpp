// Kernel checks of the detection losses, the optimizer and model averaging.

#include <array>
#include <cmath>
#include <ranges>
#include <utility>

#include "backend/checks/check_families.hpp"
#include "base/format.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {
namespace {

/// Returns null for a host backend, which has no loss scaling and so computes the expected result without it.
LossScaler* create_loss_scaler(KernelTestContext& context, const LossScaler& state) {
  return context.get_backend().is_host() ? nullptr : context.upload_array(std::vector{state});
}

void check_head(KernelTestContext& context, const YoloParams& params, float loss_scale = 1) {
  const LossScaler* loss_scaler = loss_scale != 1 ? create_loss_scaler(context, {.scale = loss_scale}) : nullptr;
  const Shape shape{.c = 2 * params.get_attribute_count(), .h = 11, .w = 13};
  const Tensor input = context.make_random_tensor(2, shape, 2, DataType::f32);
  const Tensor grad_input = context.make_random_tensor(2, shape, 1, DataType::f32);
  std::vector<GroundTruth> targets(9);
  for (GroundTruth& target : targets) {
    const auto sample_uniform = [&](float low, float high) { return context.get_random().sample_uniform(low, high); };
    target = {.box = {.x = sample_uniform(.2F, .4F),
                      .y = sample_uniform(.6F, .9F),
                      .w = sample_uniform(.1F, .5F),
                      .h = sample_uniform(.1F, .5F)},
              .class_id = context.get_random().sample_index(3)};
  }
  LossSums* loss_sums = context.upload_array(std::vector<LossSums>(2));
  YoloLossParams loss{
      .head = {.params = params, .grid_w = shape.w, .grid_h = shape.h, .net_w = 104, .net_h = 88},
      .anchors = context.upload_array(std::vector<Anchor>{{.w = 12, .h = 14}, {.w = 30, .h = 22}, {.w = 40, .h = 44}}),
      .anchor_count = 3,
      .mask = context.upload_array(std::vector{1, 2}),
      .mask_size = 2,
      .targets = context.upload_array(targets),
      .target_offsets = context.upload_array(std::vector{0, 2, 9}),
      .loss_scaler = loss_scaler};
  if (params.use_task_aligned_loss) {
    loss.all_heads[loss.head_count++] = {.geometry = loss.head,
                                         .logits = input,
                                         .anchors = loss.anchors,
                                         .mask = loss.mask,
                                         .mask_size = loss.mask_size};
    HeadPredictions& coarse_head = loss.all_heads[loss.head_count++] = loss.all_heads[0];
    coarse_head.logits = context.make_random_tensor(2, {.c = shape.c, .h = 5, .w = 6}, 2, DataType::f32);
    coarse_head.geometry.grid_h = coarse_head.logits.h;
    coarse_head.geometry.grid_w = coarse_head.logits.w;
  }
  context.get_backend().compute_yolo_loss(loss, input, grad_input, loss_sums);
  if (loss_scale == 1) {
    context.record_output(grad_input);
  } else {
    const Tensor unscaled_grad = context.make_random_tensor(2, shape, 1, DataType::f32);
    context.get_backend().apply_generic_op(generic_ops::Multiply{.scale = loss_scaler ? 1 / loss_scale : 1},
                                           {.a = grad_input, .output = unscaled_grad}, WriteMode::overwrite);
    context.record_output(unscaled_grad);
  }
  context.record_output(reinterpret_cast<const float*>(loss_sums), 2 * sizeof(LossSums) / sizeof(float));
  std::array<CandidateQuery, 2> queries{{{.head = input.slice_batch(1, 1),
                                          .attribute_count = params.get_attribute_count(),
                                          .objectness_index = params.get_objectness_index(),
                                          .raw_threshold = 1.5F},
                                         {.head = input.slice_batch(0, 1),
                                          .attribute_count = params.get_attribute_count(),
                                          .objectness_index = params.get_objectness_index(),
                                          .raw_threshold = -1}}};
  context.get_backend().find_candidates(queries);
  for (const CandidateQuery& query : queries) {
    context.record_output({query.prediction_indices.begin(), query.prediction_indices.end()});
    context.record_output(query.attributes);
  }
}

void check_optimizer(KernelTestContext& context, bool use_adam, bool is_decay_decoupled = false) {
  constexpr Index count = 700;
  std::vector<float> host_values = context.make_random_values(5 * count);
  // The fourth array is Adam's second moment, which must not be negative.
  for (Index i = 3 * count; i < 4 * count; ++i) host_values[i] = std::abs(host_values[i]);
  float* values = context.upload_array(host_values);
  const OptimizerParams params{.learning_rate = .5F,
                               .weight_decay = .125F,
                               .momentum = .75F,
                               .batch_size = 2,
                               .beta1 = .75F,
                               .beta2 = .875F,
                               .eps = .01F,
                               .is_decay_decoupled = is_decay_decoupled,
                               .ema_alpha = .5F,
                               .gradient_scale = 1.5F};
  context.get_backend().update_parameters(
      params,
      context.upload_array(std::vector<ParameterSegment>{
          {.offset = 3, .count = 9}, {.offset = 20, .count = 600, .lr_scale = 2, .is_weight = true}}),
      2,
      {.parameters = values,
       .grads = values + count,
       .momentum = values + 2 * count,
       .second_moment = use_adam ? values + 3 * count : nullptr,
       .ema = values + 4 * count});
  context.record_output(values, 5 * count);
}

/// A step with scaled gradients must equal an unscaled step, and double the scale at the end of a growth interval. With
/// `has_overflow`, it must only zero the gradients and halve the scale.
void check_scaled_optimizer_step(KernelTestContext& context, bool has_overflow) {
  constexpr Index count = 300;
  constexpr float loss_scale = 64;
  LossScaler* loss_scaler =
      create_loss_scaler(context, {.scale = loss_scale, .growth_tracker = LossScaler::growth_interval - 1});
  std::vector<float> host_values = context.make_random_values(3 * count);
  if (loss_scaler) {
    for (float& grad : std::span(host_values).last(count)) grad *= loss_scale;
    if (has_overflow) host_values.back() = INFINITY;
  }
  float* values = context.upload_array(host_values);
  const OptimizerBuffers buffers{
      .parameters = values, .grads = values + 2 * count, .momentum = values + count, .loss_scaler = loss_scaler};
  if (has_overflow && !loss_scaler) {
    context.get_backend().fill_zero(buffers.grads, count * sizeof(float));
  } else {
    context.get_backend().update_parameters({.learning_rate = .5F, .weight_decay = .125F, .momentum = .75F},
                                            context.upload_array(std::vector<ParameterSegment>{
                                                {.count = 20}, {.offset = 20, .count = count - 20, .is_weight = true}}),
                                            2, buffers);
  }
  context.record_output(values, 3 * count);
  if (loss_scaler) {
    context.record_output(&loss_scaler->scale, 1);
  } else {
    context.record_output({has_overflow ? loss_scale / 2 : loss_scale * 2});
  }
}

void check_averaging(KernelTestContext& context) {
  constexpr Index count = 700;
  float* values = context.upload_array(context.make_random_values(2 * count));
  const auto create_bfloat16_array = [&] {
    return TransferArray{
        .data = context.upload_array(std::vector(
            std::from_range, context.make_random_values(count) | std::views::transform(BFloat16::from_float)))};
  };
  const AveragingBuffers buffers{.values = values,
                                 .base = values + count,
                                 .local = create_bfloat16_array(),
                                 .reduced = create_bfloat16_array(),
                                 .count = count,
                                 .weight = .25F};
  for (const AveragingOp op : {AveragingOp::pack, AveragingOp::merge, AveragingOp::replace, AveragingOp::set_base}) {
    context.get_backend().apply_averaging(op, buffers);
    context.record_output(values, 2 * count);
  }
}

}  // namespace

void add_loss_and_optimizer_checks(Checks& checks) {
  for (const BoxMetric metric : {BoxMetric::mse, BoxMetric::giou, BoxMetric::ciou})
    checks.emplace_back(
        "yolo head", format_text("box loss {}", std::to_underlying(metric)), [=](KernelTestContext& context) {
          check_head(context, {.classes = 3, .scale_x_y = 1.1F, .iou_thresh = .3F, .iou_loss = metric, .max_delta = 5});
        });
  checks.emplace_back("yolo head", "region", [](KernelTestContext& context) {
    check_head(context, {.traits = RegionHead::traits, .classes = 3, .softmax = true, .rescore = true});
  });
  checks.emplace_back("yolo head", "Gaussian", [](KernelTestContext& context) {
    check_head(context, {.traits = GaussianHead::traits, .classes = 3, .max_delta = 5});
  });
  checks.emplace_back("yolo head", "task-aligned", [](KernelTestContext& context) {
    check_head(context, {.classes = 3, .scale_x_y = 2, .use_task_aligned_loss = true});
  });
  for (const bool use_adam : {false, true})
    checks.emplace_back("optimizer", use_adam ? "Adam" : "SGD",
                        [=](KernelTestContext& context) { check_optimizer(context, use_adam); });
  checks.emplace_back("optimizer", "AdamW", [](KernelTestContext& context) {
    check_optimizer(context, /*use_adam=*/true, /*is_decay_decoupled=*/true);
  });
  checks.emplace_back("model averaging", "all ops", check_averaging);
}

void add_loss_scaling_checks(Checks& checks) {
  checks.emplace_back("loss scaling", "yolo head", [](KernelTestContext& context) {
    check_head(context, {.classes = 3, .iou_loss = BoxMetric::ciou, .max_delta = 5}, /*loss_scale=*/64);
  });
  checks.emplace_back("loss scaling", "task-aligned loss", [](KernelTestContext& context) {
    check_head(context, {.classes = 3, .scale_x_y = 2, .use_task_aligned_loss = true}, /*loss_scale=*/64);
  });
  for (const bool has_overflow : {false, true})
    checks.emplace_back("loss scaling", has_overflow ? "skipped step" : "optimizer step",
                        [=](KernelTestContext& context) { check_scaled_optimizer_step(context, has_overflow); });
}

}  // namespace nightjar
