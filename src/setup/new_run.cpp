#include "setup/new_run.hpp"

#include <algorithm>
#include <ranges>

#include "base/plural.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "eval/anchors.hpp"
#include "eval/dataset_statistics.hpp"
#include "eval/tile_statistics.hpp"
#include "model/weights.hpp"
#include "setup/adapt_cfg.hpp"
#include "setup/input_size.hpp"
#include "setup/run_directory.hpp"
#include "zoo/networks.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

/// Datasets below small_dataset_size use a smaller batch size, so that they get enough optimizer steps. Without a
/// pretrained backbone, the iteration count is multiplied by from_scratch_multiplier.
constexpr int small_dataset_size = 2000, default_epoch_count = 60, min_iterations = 1000, from_scratch_multiplier = 4;

constexpr std::size_t max_names_shown = 20;

/// Logs the summary of the import, and returns the boxes of the training images. Throws if they cannot be trained on.
TargetsByImage report_dataset(const ImportedDataset& dataset, const NewRunOptions& options) {
  TargetsByImage targets_by_image;
  for (const ImportedDataset::Item& item : dataset.items)
    if (item.split == Split::train) targets_by_image.push_back(item.targets);
  options.log_info(format_import_summary(dataset.summary, dataset.root));
  if (dataset.items.size() < 2) throw Error("training and validation need at least two labeled images");
  if (std::ranges::all_of(targets_by_image, &std::vector<GroundTruth>::empty))
    throw Error("no training image has a labeled box");
  if (dataset.has_sampled_split)
    options.log_info(format_text("The dataset has no validation split, so one was sampled with -seed {}",
                                 options.import_options.seed));
  options.log_info(format_text(
      "Read {} labels: {} training and {}, {}\nClasses: {:n:s}{}", dataset.format, targets_by_image.size(),
      format_count(dataset.items.size() - targets_by_image.size(), "validation image"),
      format_count(dataset.class_names.size(), "class"), dataset.class_names | std::views::take(max_names_shown),
      dataset.class_names.size() > max_names_shown ? " and more" : ""));
  return targets_by_image;
}

bool is_compatible(const StandardNetwork& network, const Path& weights_path) try {
  const Graph graph = parse_graph(split_lines(network.generate_cfg({})), "", [](std::string_view /*warning*/) {});
  read_weights_or_backbone(graph, weights_path, /*seed=*/0);
  return true;
} catch (const Error&) {
  return false;
}

/// Returns the networks that `init` may select, in order of preference.
std::vector<const StandardNetwork*> get_candidate_networks(const NewRunOptions& options) {
  if (!options.network_name.empty()) return {&get_standard_network(options.network_name)};
  std::vector networks{&get_standard_network("yolov4-tiny")};
  if (const StandardNetwork& finer_network = get_standard_network("yolov4-tiny-3l");
      options.backbone_path.empty() || is_compatible(finer_network, options.backbone_path))
    networks.push_back(&finer_network);
  return networks;
}

/// `input_shape` is the size to which the images would be resized.
bool choose_tiling(const TargetsByImage& targets_by_image, Shape image_size, Shape input_shape,
                   std::optional<bool> requested, const LogCallback& log_info) {
  const TilingAdvice advice = recommend_tiling(targets_by_image, image_size, input_shape);
  const bool use_tiles = requested.value_or(advice.should_tile);
  if (use_tiles || advice.should_tile)
    log_info(format_text("Tiling is {}: {}", use_tiles ? "on" : "off", advice.explanation));
  return use_tiles;
}

/// With tiles, each that has an object counts as an image.
Index estimate_sample_count(const TargetsByImage& targets_by_image, Index tiles_per_image) {
  Index sample_count = 0;
  for (const auto& targets : targets_by_image)
    sample_count += std::clamp<Index>(std::ssize(targets), 1, tiles_per_image);
  return sample_count;
}

InputSizeChoice choose_network(std::span<const StandardNetwork* const> networks, Shape image_size,
                               const TargetsByImage& targets_by_image, const NewRunOptions& options) {
  if (options.input_w > 0) return {.network = networks[0], .w = options.input_w, .h = options.input_h};
  InputSizeChoice choice =
      choose_input_size(networks, {.aspect_ratio = static_cast<float>(image_size.w) / static_cast<float>(image_size.h),
                                   .box_size = compute_median_box_size(targets_by_image)});
  options.log_info(choice.explanation);
  return choice;
}

std::string generate_fitted_cfg(const InputSizeChoice& choice, const TargetsByImage& targets_by_image,
                                Index sample_count, int class_count, const NewRunOptions& options) {
  const StandardNetwork& network = *choice.network;
  CfgOptions cfg_options{.class_count = class_count,
                         .input_w = choice.w,
                         .input_h = choice.h,
                         .batch_size = sample_count < small_dataset_size ? 16 : 64};
  const Index base_iterations = std::max<Index>(
      round_up<Index>(sample_count * default_epoch_count / cfg_options.batch_size, 100), min_iterations);
  cfg_options.iteration_count =
      options.iteration_count > 0
          ? options.iteration_count
          : static_cast<int>(base_iterations * (options.backbone_path.empty() ? from_scratch_multiplier : 1));
  cfg_options.burn_in = std::min(cfg_options.iteration_count / 10, 1000);
  cfg_options.anchors = fit_anchors(get_box_sizes(targets_by_image, cfg_options.input_w, cfg_options.input_h),
                                    network.anchor_count, options.import_options.seed);
  return network.generate_cfg(cfg_options);
}

void report_anchor_fit(const Graph& graph, const TargetsByImage& targets_by_image, const LogCallback& log_info) {
  const DetectionHead& head = graph.get_last_head();
  const Shape shape =
      head.params.traits.has_anchors_in_cells ? graph.get_shape(graph.get_head_indices().back()) : graph.input_shape;
  log_info("Anchors: " + format_anchor_fit(get_box_sizes(targets_by_image, shape.w, shape.h), head.anchors));
}

/// Returns whether the file has all layers of `graph`. If it does not fit, the error names the networks that it fits.
bool check_backbone(const Graph& graph, const Path& path) try {
  return read_weights_or_backbone(graph, path, /*seed=*/0).unloaded_layers.empty();
} catch (const Error&) {
  std::string flags;
  for (const StandardNetwork& network : get_standard_networks())
    if (is_compatible(network, path))
      flags += format_text("{}-model {}", flags.empty() ? "" : " or ", network.get_short_name());
  if (flags.empty()) throw;
  throw Error("{}: does not fit {}; it fits {}", path.string(), graph.net_section.get_location().file, flags);
}

}  // namespace

std::string write_new_run(const Path& source, const NewRunOptions& options) {
  const std::vector<const StandardNetwork*> networks = get_candidate_networks(options);
  const bool has_user_cfg = !options.cfg_path.empty();
  std::vector<std::string> cfg_lines = has_user_cfg ? read_lines(options.cfg_path) : std::vector<std::string>();
  std::string cfg_name = options.cfg_path.stem().string() + ".cfg";
  // Appending "" and taking the parent gives a path without a trailing separator, whether or not the option had one.
  const Path output_directory = (fs::absolute(options.output_directory) / "").lexically_normal().parent_path();
  require_new_run_directory(output_directory);

  const ImportedDataset dataset = import_dataset(source, options.import_options);
  TargetsByImage targets_by_image = report_dataset(dataset, options);
  const int class_count = static_cast<int>(dataset.class_names.size());
  const Shape image_size = estimate_image_size(
      std::vector(std::from_range, dataset.items | std::views::transform(&ImportedDataset::Item::image_path)));
  Shape tile_size{.h = options.input_h > 0 ? options.input_h : networks[0]->input_size,
                  .w = options.input_w > 0 ? options.input_w : networks[0]->input_size};
  std::optional<bool> requested_tiling = options.use_tiles;
  if (has_user_cfg) {
    const Graph user_graph = parse_graph(
        split_lines(adapt_cfg(cfg_lines, options.cfg_path.string(),
                              {.class_count = class_count, .input_w = options.input_w, .input_h = options.input_h})),
        options.cfg_path.string(), [](std::string_view /*warning*/) {});
    tile_size = user_graph.input_shape;
    if (!requested_tiling && user_graph.uses_tiles()) requested_tiling = true;
  }
  const bool use_tiles = choose_tiling(targets_by_image, image_size, tile_size, requested_tiling, options.log_info);
  if (use_tiles) targets_by_image = scale_boxes_to_tiles(std::move(targets_by_image), image_size, tile_size);
  if (!has_user_cfg) {
    const InputSizeChoice choice = use_tiles
                                       ? InputSizeChoice{.network = networks[0], .w = tile_size.w, .h = tile_size.h}
                                       : choose_network(networks, image_size, targets_by_image, options);
    const Index tiles_per_image =
        use_tiles ? Index{ceil_div(image_size.w, tile_size.w)} * ceil_div(image_size.h, tile_size.h) : 1;
    cfg_lines = split_lines(generate_fitted_cfg(
        choice, targets_by_image, estimate_sample_count(targets_by_image, tiles_per_image), class_count, options));
    cfg_name = format_text("{}.cfg", choice.network->get_short_name());
  }
  const std::string cfg_source = has_user_cfg ? options.cfg_path.string() : cfg_name;
  CfgChanges changes{
      .class_count = class_count,
      .input_w = options.input_w,
      .input_h = options.input_h,
      .iteration_count = has_user_cfg ? options.iteration_count : 0,
      .max_box_count = static_cast<int>(std::ranges::max(targets_by_image | std::views::transform(std::ranges::size))),
      .use_tiles = use_tiles};
  Graph graph =
      parse_graph(split_lines(adapt_cfg(cfg_lines, cfg_source, changes)), cfg_source, options.import_options.warn);
  graph.require_task(Task::detection);
  const Recipe recipe = options.recipe.value_or(supports_nightjar_recipe(graph) ? Recipe::nightjar : Recipe::darknet);
  apply_recipe(graph, recipe);
  options.log_info(format_text("Recipe: {}", get_recipe_name(recipe)));
  changes.allow_neighbor_cells = recipe == Recipe::nightjar;
  const std::string cfg_text = adapt_cfg(cfg_lines, cfg_source, changes);
  warn_on_small_boxes(targets_by_image, graph, options.import_options.warn);
  report_anchor_fit(graph, targets_by_image, options.log_info);
  const bool has_all_layers = !options.backbone_path.empty() && check_backbone(graph, options.backbone_path);

  std::string command = os::quote_shell_argument(os::get_program_name()) + " detector train";
  for (const Path& file : {output_directory / "obj.data", output_directory / cfg_name, options.backbone_path})
    if (!file.empty()) command += " " + os::quote_shell_argument(fs::absolute(file).string());
  // A complete weights file has an iteration count, from which training would resume without -clear.
  command += has_all_layers ? " -map -clear" : " -map";

  write_run_directory(output_directory,
                      {.dataset = dataset,
                       .cfg_name = cfg_name,
                       .cfg_text = cfg_text,
                       .train_command = command,
                       .recipe = recipe,
                       .copy_images = options.copy_images},
                      options.import_options);
  return command;
}

}  // namespace nightjar
