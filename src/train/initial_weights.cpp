#include "train/initial_weights.hpp"

#include <algorithm>

#include "base/plural.hpp"
#include "data/coco_names.hpp"
#include "model/head_transfer.hpp"

namespace nightjar {
namespace {

/// Returns the class names of the initial weights, or none if they are unknown.
std::vector<std::string> read_source_class_names(DataFile& data_file, int source_class_count) {
  if (data_file.contains("weights_names")) {
    const Path path = data_file.get_input_path("weights_names");
    std::vector<std::string> names = read_names_file(path, std::nullopt);
    if (std::ssize(names) != source_class_count)
      throw Error(data_file.get_entries().get_location("weights_names"), "{} has {}, but the weights have {}",
                  path.string(), format_count(names.size(), "name"), format_count(source_class_count, "class"));
    return names;
  }
  std::vector<std::string> coco_names = get_coco_names();
  return std::ssize(coco_names) == source_class_count ? coco_names : std::vector<std::string>();
}

void transfer_matching_heads(const Graph& graph, const Path& path, int source_class_count, DataFile& data_file,
                             Weights& weights, TrainObserver& observer) {
  const int class_count = graph.get_class_count();
  const std::vector<int> source_class_ids =
      data_file.contains("names") ? match_class_names(data_file.read_class_names(class_count),
                                                      read_source_class_names(data_file, source_class_count))
                                  : std::vector(class_count, -1);
  transfer_heads(graph, path, source_class_count, source_class_ids, weights);
  observer.log_info(
      format_text("{} has {}: the heads keep its box and objectness weights, and those of {} with the same name",
                  path.string(), format_count(source_class_count, "class"),
                  format_count(class_count - std::ranges::count(source_class_ids, -1), "class")));
}

void report_unloaded_layers(const Graph& graph, const std::optional<Path>& path, std::span<const int> unloaded_layers,
                            TrainObserver& observer) {
  if (unloaded_layers.empty()) return;
  const int first_section_index = graph.layers[unloaded_layers[0]].section_index;
  if (path)
    observer.log_info(format_text("{} is a backbone: {} randomly initialized, the first at layer {}", path->string(),
                                  format_count(unloaded_layers.size(), "convolution is", "convolutions are"),
                                  first_section_index));
  if (const int last_frozen_layer = graph.find_last_frozen_layer(); unloaded_layers[0] <= last_frozen_layer)
    observer.log_warning(
        format_text("{}: stopbackward freezes layer {} at random values, because no weights were loaded for it",
                    graph.layers[last_frozen_layer].location.to_string(), first_section_index));
}

}  // namespace

Weights load_initial_weights(const TrainOptions& options, const Graph& graph, DataFile& data_file, std::uint64_t seed,
                             TrainObserver& observer) {
  const std::optional<Path>& path = options.weights_path;
  Weights weights = path ? read_weights_or_backbone(graph, *path, seed) : make_initial_weights(graph, seed);
  if (graph.training_config.recipe == Recipe::nightjar) {
    initialize_heads(graph, weights);
    const std::optional<int> source_class_count = path ? infer_class_count(graph, *path) : std::nullopt;
    const bool is_new_run = options.clear || weights.images_seen == 0;
    // With an equal class count, the classes are assumed to be the same unless the .data file names others.
    if (path && source_class_count && is_new_run &&
        (source_class_count != graph.get_class_count() || data_file.contains("weights_names"))) {
      transfer_matching_heads(graph, *path, *source_class_count, data_file, weights, observer);
      return weights;
    }
  }
  report_unloaded_layers(graph, path, weights.unloaded_layers, observer);
  return weights;
}

}  // namespace nightjar
