#pragma once

#include <limits>

#include "cli/argument_parser.hpp"
#include "data/data_file.hpp"
#include "engine/network.hpp"
#include "eval/average_precision.hpp"

namespace nightjar::cli {

/// The positional arguments `data cfg weights` and the device flags of an inference command.
struct ModelArguments {
  std::string data_path, cfg_path, weights_path;
  DeviceRequest device_request;
  Task task = Task::detection;
  bool letter_box = false, use_tiles = false;
  std::string input_size;
  /// If false, there is no `data` argument, and the class names come from -names or are COCO's.
  bool has_data_argument = true;
  /// Whether the command needs only class names from `data`, so that a model's name can replace that argument too.
  bool can_omit_data = false;
  bool is_named_model = false;
  std::string names_path;
  /// Images per forward pass. If 0, it is selected from the free memory.
  int batch_size = 1;
  /// The number of images that can be available at once. It limits an automatic batch size, unless they are tiled.
  int max_image_count = std::numeric_limits<int>::max();

  void add_arguments(ArgumentParser& parser);
  /// Adds -size and -tile.
  void add_input_options(ArgumentParser& parser);
  /// Adds -batch, and makes the batch size automatic by default.
  void add_batch_option(ArgumentParser& parser);
};

/// The files of ModelArguments, loaded and checked for consistency.
struct LoadedModel {
  DataFile data_file;
  std::vector<std::string> class_names;
  std::unique_ptr<Network> network, replica;
};

/// Loads the model and logs the selected device. A small network scales poorly with CPU threads, so with
/// `allow_replica` `network` and its `replica` each have half of the threads.
LoadedModel load_model(const ModelArguments& model_args, bool allow_replica = false);

void add_skip_bad_flag(ArgumentParser& parser, bool& skip_bad);

void add_eval_options(ArgumentParser& parser, EvalOptions& options);

/// Throws Error if no image was evaluated, or if some were skipped and `skip_bad` is false.
void require_all_evaluated(Index evaluated_count, Index image_count, bool skip_bad);

void add_recipe_option(ArgumentParser& parser, std::string& recipe_name, std::string_view default_description);
/// Returns nullopt for an empty name. Throws UsageError for an unknown one.
std::optional<Recipe> parse_recipe(std::string_view recipe_name);

}  // namespace nightjar::cli
