#include "train/config_validation.hpp"

#include <algorithm>

#include "base/plural.hpp"
#include "train/batch_sharding.hpp"
#include "train/optimizer.hpp"

namespace nightjar {

void validate_training_config(const Graph& graph, const LogCallback& warn) {
  const Section& net = graph.net_section;
  const TrainingConfig& config = graph.training_config;
  const LrScheduleOptions& schedule = config.lr_schedule;
  reject_unsupported_training_keys(net);
  for (const Layer& layer : graph.layers) {
    if (layer.options.cbn)
      throw Error(layer.location, "training with cbn=1 is not supported; remove it and lower subdivisions");
    if (layer.options.flipped)
      throw Error(layer.location,
                  "with flipped=1, checkpoints would load incorrectly; convert the weights with 'darknet partial', "
                  "and then remove flipped=1");
  }

  if (config.batch == 1)
    throw Error(net.get_location("batch"),
                "batch=1 is the setting for inference; to train, set for example batch=64 and subdivisions=16");
  if (config.subdivisions > config.batch)
    throw Error(net.get_location("subdivisions"), "subdivisions={} must not exceed batch={}", config.subdivisions,
                config.batch);
  if (schedule.max_batches == 0)
    throw Error(net.get_location("max_batches"), "training needs max_batches, the number of iterations");
  if (schedule.policy == LrPolicy::steps && (schedule.steps.empty() || schedule.scales.size() < schedule.steps.size()))
    throw Error(net.get_location("policy"),
                "policy=steps needs steps= and a value in scales= for each; found {} and {}",
                format_count(schedule.steps.size(), "step"), format_count(schedule.scales.size(), "scale"));
  if (const int last_frozen_layer = graph.find_last_frozen_layer();
      graph.count_parameters_before(last_frozen_layer + 1) == graph.parameter_count)
    throw Error(graph.layers[std::max(last_frozen_layer, 0)].location,
                "no convolution is left to train; move stopbackward to an earlier layer");

  if (config.augment.cutmix && !graph.is_classifier())
    warn(format_text("{}: cutmix=1 applies only to classifiers, so this detector trains without CutMix",
                     net.get_location("cutmix").to_string()));
  if (const AugmentOptions& augment = config.augment;
      graph.is_classifier() && (augment.flip_vertical || augment.rotation > 0 || augment.shear > 0))
    warn(format_text("{}: flip_vertical, rotation and shear apply only to detectors; a classifier has angle=",
                     net.get_location().to_string()));
  if (config.batch % config.subdivisions != 0)
    warn(format_text("{}: subdivisions={} does not divide batch={}, so a batch has {} images",
                     net.get_location("subdivisions").to_string(), config.subdivisions, config.batch,
                     get_iteration_batch_size(config)));
  if (schedule.policy == LrPolicy::steps && std::ranges::max(schedule.steps) > static_cast<float>(schedule.max_batches))
    warn(format_text("{}: a value in steps= exceeds max_batches={}, so that learning rate change never occurs",
                     net.get_location("steps").to_string(), schedule.max_batches));
  if (config.optimizer.ema_alpha > 0 && schedule.max_batches <= 2 * Optimizer::ema_swap_margin)
    warn(format_text("{}: ema_alpha has no effect unless max_batches is above {}",
                     net.get_location("ema_alpha").to_string(), 2 * Optimizer::ema_swap_margin));
}

}  // namespace nightjar
