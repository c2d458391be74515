#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/recipe.hpp"
#include "model/section.hpp"

namespace nightjar {

enum class LrPolicy : std::uint8_t { constant, step, steps, exp, sigmoid, poly, random, sgdr };

struct LrScheduleOptions {
  float learning_rate = .001F;
  LrPolicy policy = LrPolicy::constant;
  int burn_in = 0, max_batches = 0;
  float power = 4;
  int step = 1;
  float scale = 1, gamma = 1;
  std::vector<float> steps, scales;
  float learning_rate_min = 1e-5F;
  int sgdr_cycle = 0, sgdr_mult = 2;
};

struct OptimizerOptions {
  float momentum = .9F, decay = .0001F;
  bool adam = false;
  bool is_decay_decoupled = false;  // AdamW
  bool has_relative_steps = false;  // whether Adam's step is proportional to each layer's initial RMS weight
  float b1 = .9F, b2 = .999F, eps = 1e-6F;
  float ema_alpha = 0;
  /// Instead of Darknet's EMA, keeps one from the first step whose window grows with the step count. It includes the
  /// batch-norm statistics, and is the run's result.
  bool has_polynomial_ema = false;

  [[nodiscard]] bool uses_ema() const { return has_polynomial_ema || ema_alpha > 0; }
};

struct AugmentOptions {
  bool flip = true, mosaic = false, mixup = false;
  float saturation = 1, exposure = 1, hue = 0;
  int blur = 0, gaussian_noise = 0;
  // Detectors only.
  bool flip_vertical = false;
  float rotation = 0, shear = 0;   // the maximum angles, in degrees
  float mixing_fraction = 1;       // the fraction of the run after which mosaic and mixup end
  float min_visible_fraction = 0;  // a box is dropped if less of its area is inside the sample
  // Classifiers only. A min_crop of 0 means the network width, and a max_crop of 0 means twice that.
  bool cutmix = false;
  float angle = 0, aspect = 1, label_smooth_eps = 0;
  int min_crop = 0, max_crop = 0;
};

/// The training hyperparameters in [net]. Scalar fields are named after their cfg keys.
struct TrainingConfig {
  Recipe recipe = Recipe::darknet;  // not a cfg key; see apply_recipe()
  int batch = 1, subdivisions = 1;
  LrScheduleOptions lr_schedule;
  OptimizerOptions optimizer;
  AugmentOptions augment;
  int resize_step = 32;
  std::optional<float> max_chart_loss;
};

TrainingConfig parse_training_config(Section& net);

/// Throws if [net] enables an unsupported training feature. Inference does not depend on these keys.
void reject_unsupported_training_keys(Section net);

}  // namespace nightjar
