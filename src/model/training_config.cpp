#include "model/training_config.hpp"

#include <array>

namespace nightjar {
namespace {

LrScheduleOptions parse_lr_schedule_options(Section& net) {
  static constexpr Named<LrPolicy> policies[] = {
      {.name = "constant", .value = LrPolicy::constant}, {.name = "step", .value = LrPolicy::step},
      {.name = "steps", .value = LrPolicy::steps},       {.name = "exp", .value = LrPolicy::exp},
      {.name = "sigmoid", .value = LrPolicy::sigmoid},   {.name = "poly", .value = LrPolicy::poly},
      {.name = "random", .value = LrPolicy::random},     {.name = "sgdr", .value = LrPolicy::sgdr}};
  LrScheduleOptions schedule;
  schedule.learning_rate = net.get_float("learning_rate", schedule.learning_rate);
  schedule.policy = net.get_choice("policy", "constant", policies);
  schedule.burn_in = net.get_int("burn_in", 0);
  schedule.max_batches = net.get_int("max_batches", 0);
  schedule.power = net.get_float("power", schedule.power);
  schedule.step = net.get_int("step", 1, 1);
  schedule.scale = net.get_float("scale", 1);
  schedule.gamma = net.get_float("gamma", 1);
  schedule.steps = net.get_float_list("steps", -1);  // a step of -1 applies its scale from the start
  schedule.scales = net.get_float_list("scales");
  schedule.learning_rate_min = net.get_float("learning_rate_min", schedule.learning_rate_min);
  schedule.sgdr_cycle = net.get_int("sgdr_cycle", schedule.max_batches, 1);
  schedule.sgdr_mult = net.get_int("sgdr_mult", schedule.sgdr_mult, 1);
  return schedule;
}

OptimizerOptions parse_optimizer_options(Section& net) {
  OptimizerOptions optimizer;
  optimizer.momentum = net.get_float("momentum", optimizer.momentum, 0, 1);
  optimizer.decay = net.get_float("decay", optimizer.decay);
  optimizer.adam = net.get_bool("adam");
  optimizer.b1 = net.get_float("b1", optimizer.b1, 0, .999999F);
  optimizer.b2 = net.get_float("b2", optimizer.b2, 0, .999999F);
  optimizer.eps = net.get_float("eps", optimizer.eps);
  optimizer.ema_alpha = net.get_float("ema_alpha", 0, 0, 1);
  return optimizer;
}

AugmentOptions parse_augment_options(Section& net) {
  AugmentOptions augment;
  augment.flip = net.get_bool("flip", true);
  augment.mosaic = net.get_bool("mosaic");
  net.ignore_keys({"mosaic_bound"});  // boxes are always clipped to their mosaic tile
  augment.mixup = net.get_bool("mixup");
  augment.saturation = net.get_float("saturation", 1);
  augment.exposure = net.get_float("exposure", 1);
  augment.hue = net.get_float("hue", 0);
  augment.blur = net.get_int("blur", 0, 0, 1000);
  augment.gaussian_noise = net.get_int("gaussian_noise", 0);
  augment.flip_vertical = net.get_bool("flip_vertical");
  augment.rotation = net.get_float("rotation", 0, 0, 180);
  augment.shear = net.get_float("shear", 0, 0, 30);
  augment.cutmix = net.get_bool("cutmix");
  augment.angle = net.get_float("angle", 0, -360, 360);
  augment.aspect = net.get_float("aspect", 1, 0, 100);
  augment.label_smooth_eps = net.get_float("label_smooth_eps", 0, 0, 1);
  augment.min_crop = net.get_int("min_crop", 0);
  augment.max_crop = net.get_int("max_crop", 0);
  return augment;
}

/// Keys that enable unsupported training features.
constexpr std::initializer_list<std::string_view> unsupported_training_keys = {"dynamic_minibatch",
                                                                               "track",
                                                                               "contrastive",
                                                                               "adversarial_lr",
                                                                               "weights_reject_freq",
                                                                               "equidistant_point",
                                                                               "badlabels_rejection_percentage",
                                                                               "num_sigmas_reject_badlabels",
                                                                               "attention",
                                                                               "unsupervised"};

}  // namespace

TrainingConfig parse_training_config(Section& net) {
  TrainingConfig config;
  config.batch = net.get_int("batch", 1, 1, 1 << 16);
  config.subdivisions = net.get_int("subdivisions", 1, 1);
  config.lr_schedule = parse_lr_schedule_options(net);
  config.optimizer = parse_optimizer_options(net);
  config.augment = parse_augment_options(net);
  config.resize_step = net.get_int("resize_step", config.resize_step, 1, 1024);
  if (net.has_key("max_chart_loss")) config.max_chart_loss = net.get_float("max_chart_loss", 0, 1e-6F);
  net.ignore_keys(unsupported_training_keys);
  // Options of the unsupported features, and settings specific to Darknet's implementation.
  net.ignore_keys({"inputs", "time_steps", "max_epochs", "seen", "augment_speed", "sequential_subdivisions",
                   "seq_scales", "contrastive_jit_flip", "contrastive_color", "loss_scale", "try_fix_nan",
                   "optimized_memory", "workspace_size_limit_mb", "use_cuda_graph", "show_receptive_field"});
  return config;
}

void reject_unsupported_training_keys(Section net) {
  net.reject_unsupported_keys(unsupported_training_keys);
  net.reject_unsupported_keys({"time_steps"}, "1");
}

}  // namespace nightjar
