#include <print>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "detect/sample_grid.hpp"
#include "eval/dataset_statistics.hpp"
#include "eval/tile_statistics.hpp"
#include "train/config_validation.hpp"
#include "train/memory_budget.hpp"
#include "train/schedule.hpp"
#include "train/training_inputs.hpp"

namespace nightjar::cli {
namespace {

/// Returns the class indices as names if the .data file has no names.
std::vector<std::string> get_display_names(std::vector<std::string> class_names, int class_count) {
  while (std::ssize(class_names) < class_count) class_names.push_back(std::to_string(class_names.size()));
  return class_names;
}

void print_box_statistics(const Dataset& dataset, const Graph& graph) {
  const Shape image_size = estimate_image_size(dataset.image_paths);
  const TargetsByImage targets =
      graph.uses_tiles() ? scale_boxes_to_tiles(dataset.targets, image_size, graph.input_shape) : dataset.targets;
  std::print("{}", format_box_statistics(targets, graph));
  const auto [should_tile, explanation] = recommend_tiling(dataset.targets, image_size, graph.input_shape);
  if (graph.uses_tiles()) std::println("\nTiling is on (tile=1): {}.", explanation);
  if (should_tile && !graph.uses_tiles()) {
    print_warning(
        format_text("{}: {}; add tile=1 to [net]", graph.net_section.get_location().to_string(), explanation));
  } else {
    warn_on_small_boxes(targets, graph, print_warning);
  }
}

void print_memory_estimate(const Graph& graph, const DeviceRequest& device_request) {
  const std::unique_ptr<Backend> backend = open_device(device_request);
  const std::vector<Shape> input_shapes = InputSizeSchedule(graph, /*seed=*/0).get_all_shapes();
  const int micro_batch_size =
      find_max_micro_batch_size(graph, *backend, input_shapes, /*with_validation=*/true, print_warning);
  std::println(
      "\nTraining with -map requires {} MiB at micro-batch size {}; {} MiB are free on {}",
      get_training_memory_bytes(graph, *backend, input_shapes, /*with_validation=*/true, micro_batch_size) >> 20,
      micro_batch_size, backend->get_available_memory() >> 20, backend->get_description());
}

}  // namespace

int run_detector_check(ArgumentParser& parser, ArgumentList args) {
  ModelArguments model_args;
  std::string sheet_path;
  std::string recipe_name;
  ProgressBar progress_bar;
  DatasetOptions dataset_options{.warn = make_warning_printer(progress_bar),
                                 .on_progress = [&](Index completed_count, Index total_count) {
                                   progress_bar.update(completed_count, total_count);
                                 }};
  parser.add_positional("data", model_args.data_path, "The .data file");
  parser.add_positional("cfg", model_args.cfg_path, "Network .cfg file, with the training hyperparameters");
  parser.add_optional_positional("weights", model_args.weights_path, "Initial checkpoint or backbone weights");
  parser.add_device_options(model_args.device_request);
  add_recipe_option(parser, recipe_name, "the .data file's recipe, or darknet");
  add_skip_bad_flag(parser, dataset_options.skip_bad);
  parser.add_string_option("sheet", sheet_path, "Draw 16 augmented samples with their boxes in this .jpg or .png file");
  if (!parser.parse(args)) return 0;
  if (!sheet_path.empty() && !has_writable_image_extension(sheet_path))
    throw UsageError("the -sheet file must end in .jpg or .png");

  DataFile data_file(model_args.data_path, print_warning);
  Graph graph = read_graph(model_args.cfg_path, print_warning);
  graph.require_task(Task::detection);
  apply_recipe(graph, parse_recipe(recipe_name).value_or(data_file.get_recipe()));
  validate_training_config(graph, print_warning);
  SaveIntervals::from_data_file(data_file, graph);  // called only to validate saveweights and savelast
  if (!model_args.weights_path.empty()) {
    const Weights weights = read_weights_or_backbone(graph, model_args.weights_path, /*seed=*/0);
    std::println(
        "{}: {}\n", model_args.weights_path,
        weights.unloaded_layers.empty()
            ? format_text("matches the cfg, at iteration {}", weights.images_seen / graph.training_config.batch)
            : format_text("a backbone, up to layer {}", graph.layers[weights.unloaded_layers[0]].section_index));
  }
  dataset_options.thread_count = get_host_thread_count(model_args.device_request);
  const TrainingDatasets datasets =
      load_training_datasets(data_file, graph, data_file.contains("valid"), dataset_options);
  progress_bar.clear();
  const std::vector<std::string> class_names = get_display_names(datasets.class_names, graph.get_class_count());
  std::print("{}\n{}\n", format_class_counts(datasets.training, datasets.validation.dataset, class_names),
             format_negative_examples(datasets.training));
  print_box_statistics(datasets.training, graph);
  model_args.device_request.for_training = true;
  print_memory_estimate(graph, model_args.device_request);
  if (!sheet_path.empty())
    write_image(sheet_path,
                draw_sample_grid(datasets.training, graph, class_names, dataset_options.thread_count, print_warning));
  std::println("No errors found; ready to train.");
  return 0;
}

}  // namespace nightjar::cli
