#include "model/recipe.hpp"

#include <algorithm>

#include "model/graph.hpp"
#include "ops/heads/loss_params.hpp"

namespace nightjar {

bool supports_nightjar_recipe(const Graph& graph) {
  const std::vector<int> head_indices = graph.get_head_indices();
  return !graph.is_classifier() && std::ssize(head_indices) <= YoloLossParams::max_head_count &&
         std::ranges::all_of(head_indices, [&](int layer_index) {
           return graph.layers[layer_index].as<DetectionHead>()->params.traits.has_task_aligned_loss;
         });
}

void apply_recipe(Graph& graph, Recipe recipe) {
  if (recipe == Recipe::darknet) return;
  if (!supports_nightjar_recipe(graph))
    throw Error(
        "{}: the nightjar recipe needs a detector with at most {} heads, all of them [yolo]; use recipe=darknet",
        graph.net_section.get_location().file, YoloLossParams::max_head_count);
  TrainingConfig& config = graph.training_config;
  config.recipe = recipe;
  const int max_batches = config.lr_schedule.max_batches;
  constexpr int max_warmup_iterations = 1000;
  // `power` shapes both the warmup and the decay to 0.
  config.lr_schedule = {.learning_rate = .04F,
                        .policy = LrPolicy::poly,
                        .burn_in = std::min(max_batches / 20, max_warmup_iterations),
                        .max_batches = max_batches,
                        .power = .6F};
  config.optimizer = {.decay = .005F,
                      .adam = true,
                      .is_decay_decoupled = true,
                      .has_relative_steps = true,
                      .b1 = .8F,
                      .b2 = .95F,
                      .eps = 1e-8F,
                      .has_polynomial_ema = true};
  if (!graph.net_section.has_key("mosaic") && !config.augment.mixup) config.augment.mosaic = true;
  config.augment.mixing_fraction = .85F;
  config.augment.min_visible_fraction = .2F;
  for (Layer& layer : graph.layers) {
    if (auto* dropout = std::get_if<Dropout>(&layer.op)) dropout->probability = 0;
    if (auto* head = std::get_if<DetectionHead>(&layer.op)) {
      head->params.use_task_aligned_loss = true;
      head->params.show_details = false;
    }
  }
}

}  // namespace nightjar
