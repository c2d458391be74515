#include "cli/model_arguments.hpp"

#include "base/plural.hpp"
#include "base/text.hpp"
#include "cli/console.hpp"
#include "cli/detect_arguments.hpp"
#include "data/coco_names.hpp"
#include "detect/open_network.hpp"

namespace nightjar::cli {
namespace {

bool has_data_path(const ModelArguments& model_args) {
  return model_args.has_data_argument && (!model_args.is_named_model || !model_args.data_path.empty());
}

/// Without a `data` argument, a cfg file uses cfg/coco.data in the working directory, as in Darknet. The result is
/// empty if that does not exist, and for a named model.
DataFile open_data_file(const ModelArguments& model_args) {
  if (has_data_path(model_args)) return {model_args.data_path, print_warning};
  const Path default_path = "cfg/coco.data";
  if (model_args.names_path.empty() && !model_args.is_named_model && std::filesystem::exists(default_path))
    return {default_path, print_warning};
  return {{}, default_path, print_warning};
}

std::vector<std::string> load_class_names(const ModelArguments& model_args, DataFile& data_file, int class_count) {
  if (!model_args.names_path.empty()) return read_names_file(model_args.names_path, class_count);
  if (has_data_path(model_args) || data_file.contains("names")) return data_file.read_class_names(class_count);
  std::vector<std::string> names = get_coco_names();
  if (std::ssize(names) != class_count)
    throw Error("{}: has classes={}, but COCO has {}; add -names FILE with this network's class names",
                model_args.cfg_path, class_count, names.size());
  return names;
}

int resolve_inference_batch_size(const Graph& graph, Backend& backend, const ModelArguments& model_args) {
  const int max_useful_size = graph.uses_tiles() ? std::numeric_limits<int>::max() : model_args.max_image_count;
  const int requested_size = max_useful_size == 1 ? 1 : model_args.batch_size;
  if (requested_size == 1) return 1;
  const std::size_t available_bytes = backend.get_available_memory();
  if (requested_size == 0)
    return std::min(Network::select_batch_size(graph, backend, available_bytes), max_useful_size);
  if (const std::size_t required_bytes = Network::estimate_memory_bytes(graph, backend, requested_size);
      required_bytes > available_bytes)
    throw Error("-batch {} needs {} MiB, and {} MiB are free on {}; lower -batch, or omit it", requested_size,
                ceil_div<std::size_t>(required_bytes, 1 << 20), available_bytes >> 20, backend.get_description());
  return requested_size;
}

}  // namespace

void ModelArguments::add_arguments(ArgumentParser& parser) {
  if (has_data_argument) parser.add_positional("data", data_path, "The .data file");
  parser.add_model_positionals(cfg_path, weights_path, {.can_omit_data = can_omit_data, .is_named = &is_named_model});
  if (!has_data_argument) parser.add_string_option("names", names_path, "Class names file (default: COCO's names)");
  if (task == Task::detection) parser.add_flag("letter_box", letter_box, "Preserve each image's aspect ratio");
  parser.add_device_options(device_request);
  device_request.is_gpu_index_optional = true;
}

void ModelArguments::add_input_options(ArgumentParser& parser) {
  parser.add_string_option("size", input_size, "Network input size, as N or WxH (default: the cfg's)");
  parser.add_flag("tile", use_tiles, "Detect in overlapping tiles at the image's own resolution, for small objects");
}

void ModelArguments::add_batch_option(ArgumentParser& parser) {
  constexpr int max_batch_size = 1024;
  batch_size = 0;
  parser.add_int_option("batch", batch_size, 1, max_batch_size,
                        "Images per forward pass (default: 1 on the CPU, and up to 32 on a GPU, by its free memory)");
}

LoadedModel load_model(const ModelArguments& model_args, bool allow_replica) {
  constexpr Index max_replica_parameter_count = 16'000'000;
  const Shape input_size = model_args.input_size.empty() ? Shape() : parse_input_size(model_args.input_size);
  std::unique_ptr<Backend> backend = open_device_and_log(model_args.device_request, print_info, print_warning);
  LoadedModel model{.data_file = open_data_file(model_args)};
  Graph graph = read_graph(model_args.cfg_path, print_warning, input_size);
  if (model_args.use_tiles && !graph.uses_tiles()) graph.tiling = Tiling::multi_scale;
  graph.letter_box |= model_args.letter_box;
  graph.require_task(model_args.task);
  model.class_names = load_class_names(model_args, model.data_file, graph.get_class_count());
  const int batch_size = resolve_inference_batch_size(graph, *backend, model_args);
  DeviceRequest replica_request = model_args.device_request;
  replica_request.thread_count = get_host_thread_count(replica_request) / 2;
  const bool has_replica = allow_replica && backend->get_replica_factory() && replica_request.thread_count > 0 &&
                           graph.parameter_count <= max_replica_parameter_count;
  if (has_replica) backend = open_device(replica_request);
  model.network =
      open_network(std::move(graph), model_args.weights_path, std::move(backend), batch_size, print_warning);
  if (has_replica) model.replica = model.network->create_replica(replica_request.thread_count);
  return model;
}

void add_skip_bad_flag(ArgumentParser& parser, bool& skip_bad) {
  parser.add_flag("skip_bad", skip_bad, "Skip invalid samples and list them");
}

void add_eval_options(ArgumentParser& parser, EvalOptions& options) {
  parser.add_fraction_option("thresh", options.confidence_threshold, "Confidence threshold for TP, FP and F1");
  parser.add_fraction_option("iou_thresh", options.iou_threshold, "IoU threshold for a true positive");
}

void require_all_evaluated(Index evaluated_count, Index image_count, bool skip_bad) {
  if (evaluated_count == 0 || (evaluated_count < image_count && !skip_bad))
    throw Error("only {} of the {} evaluated; replace the others, or add -skip_bad", evaluated_count,
                format_count(image_count, "image was", "images were"));
}

void add_recipe_option(ArgumentParser& parser, std::string& recipe_name, std::string_view default_description) {
  parser.add_string_option(
      "recipe", recipe_name,
      format_text("Loss, optimizer and schedule: darknet or nightjar (default: {})", default_description));
}

std::optional<Recipe> parse_recipe(std::string_view recipe_name) {
  if (recipe_name.empty()) return std::nullopt;
  for (const auto& [name, recipe] : recipes)
    if (name == to_lower(recipe_name)) return recipe;
  throw UsageError(format_text("-recipe must be darknet or nightjar, not '{}'", recipe_name));
}

}  // namespace nightjar::cli
