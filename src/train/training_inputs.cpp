#include "train/training_inputs.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/plural.hpp"
#include "train/initial_weights.hpp"

namespace nightjar {

TrainingDatasets load_training_datasets(DataFile& data_file, const Graph& graph, bool with_validation,
                                        DatasetOptions options) {
  const DetectionHead& head = graph.get_loader_head();
  options = apply_class_options(std::move(options), graph, data_file);
  const LogCallback& warn = options.warn;
  TrainingDatasets datasets;
  if (with_validation || data_file.contains("names") || graph.is_classifier())
    datasets.class_names = data_file.read_class_names(options.class_count);
  datasets.training = read_dataset(data_file.get_input_path("train"), options);
  if (with_validation) datasets.validation = read_validation_set(data_file, options);
  if (with_validation && data_file.contains("valid"))
    warn_on_data_leakage(datasets.training, datasets.validation.dataset, warn);

  const std::vector<int> example_counts = count_examples_per_class(datasets.training, options.class_count);
  const std::size_t max_box_count =
      std::ranges::max(datasets.training.targets | std::views::transform(std::ranges::size));
  if (max_box_count == 0 && !graph.is_classifier())
    throw Error(data_file.get_entries().get_location("train"), "no image in this list has a labeled box");
  if (const auto missing_class_count = std::ranges::count(example_counts, 0); missing_class_count > 0)
    warn(format_text("{} of the {} classes {} no training example, the first being class {}", missing_class_count,
                     example_counts.size(), missing_class_count == 1 ? "has" : "have",
                     std::ranges::find(example_counts, 0) - example_counts.begin()));
  if (!graph.uses_tiles() && std::cmp_greater(max_box_count, head.max_target_count))
    warn(format_text("an image has {} boxes, and only {} {} used; set max={} in the last [yolo]", max_box_count,
                     head.max_target_count, head.max_target_count == 1 ? "is" : "are", max_box_count));
  return datasets;
}

InitialState load_initial_state(const TrainOptions& options, const Graph& graph, DataFile& data_file, int batch_size,
                                const CheckpointStore& checkpoint_store, TrainObserver& observer) {
  const std::uint64_t seed = options.seed.value_or(options.generated_seed);
  const Recipe recipe = graph.training_config.recipe;
  Weights weights = load_initial_weights(options, graph, data_file, seed, observer);
  const std::uint64_t completed_iterations = options.clear ? 0 : weights.images_seen / batch_size;
  const int max_batches = graph.training_config.lr_schedule.max_batches;
  // A restart may resume from a checkpoint that was saved at the final iteration.
  if (std::cmp_greater_equal(completed_iterations, max_batches) && !options.is_restart)
    throw Error(graph.net_section.get_location("max_batches"),
                "there is nothing to do: the weights have already been trained for {}, and max_batches={}; add "
                "-clear to start a new run from them, or raise max_batches to continue",
                format_count(completed_iterations, "iteration"), max_batches);
  InitialState initial_state{.parameters = std::move(weights.values),
                             .iteration = static_cast<int>(completed_iterations),
                             .images_seen = weights.images_seen,
                             .checkpoint_state = {.training = {.seed = seed, .recipe = recipe}}};
  if (completed_iterations == 0 || !options.weights_path) return initial_state;
  observer.log_info(
      format_text("Resuming at iteration {}: the {} images that the weights have seen, divided by batch={}",
                  completed_iterations, weights.images_seen, batch_size));
  if (auto state = checkpoint_store.find_state(*options.weights_path, initial_state.parameters, weights.images_seen)) {
    if (!state->cfg_name.empty() && !get_cfg_name(graph).empty() && state->cfg_name != get_cfg_name(graph))
      throw Error(
          "{}: this checkpoint is from a run of {}, not of {}. Add -clear to start a new run from its weights, or use "
          "that cfg",
          options.weights_path->string(), state->cfg_name, get_cfg_name(graph));
    if (state->training.recipe != recipe)
      throw Error(
          "{0}: this checkpoint is from a run with the {1} recipe, not the {2} recipe. Add -recipe {1} to resume it, "
          "or -clear to start a new run from its weights",
          options.weights_path->string(), get_recipe_name(state->training.recipe), get_recipe_name(recipe));
    initial_state.checkpoint_state = *std::move(state);
    if (options.seed) initial_state.checkpoint_state.training.seed = *options.seed;
    observer.log_info("Resuming with the saved state");
  } else {
    observer.log_info(
        format_text("No state file matches {}, so momentum starts from zero", options.weights_path->string()));
  }
  return initial_state;
}

void broadcast_initial_state(ProcessGroup& group, InitialState& initial_state) {
  OptimizerState& optimizer_state = initial_state.checkpoint_state.optimizer;
  for (int* counter : {&initial_state.iteration, &optimizer_state.step_count, &optimizer_state.ema_step_count})
    *counter = group.broadcast_value(*counter);
  initial_state.checkpoint_state.training = group.broadcast_value(initial_state.checkpoint_state.training);
  for (std::vector<float>* array : {&initial_state.parameters, &optimizer_state.momentum,
                                    &optimizer_state.second_moment, &optimizer_state.ema, &optimizer_state.step_scales})
    group.broadcast(*array);
}

}  // namespace nightjar
