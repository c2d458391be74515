#include <algorithm>
#include <print>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/detect_arguments.hpp"
#include "cli/model_arguments.hpp"
#include "cli/model_download.hpp"
#include "setup/new_run.hpp"

namespace nightjar::cli {
namespace {

/// Sets input_w and input_h. Without -cfg, both must be multiples of 32; with -cfg, the cfg parser checks them.
void set_input_size(const std::string& text, NewRunOptions& options) {
  const Shape size = parse_input_size(text);
  options.input_w = size.w;
  options.input_h = size.h;
  if (options.cfg_path.empty() && (options.input_w % 32 != 0 || options.input_h % 32 != 0))
    throw UsageError(format_text("-size must be a multiple of 32, such as {}x{}", round_up(options.input_w, 32),
                                 round_up(options.input_h, 32)));
}

}  // namespace

int run_init(ArgumentParser& parser, ArgumentList args) {
  NewRunOptions options;
  ImportOptions& import_options = options.import_options;
  std::string source;
  std::string output_directory = "run";
  std::string network_name;
  std::string cfg_path;
  std::string backbone_path;
  std::string input_size;
  std::string recipe_name;
  bool use_tiles = false;
  bool avoid_tiles = false;
  parser.add_positional("directory", source, "Directory of images and labels, or a data.yaml; it is not modified");
  parser.add_string_option("out", output_directory, "Output directory to create (default: run)");
  parser.add_string_option("model", network_name,
                           "yolov4-tiny, yolov4-tiny-3l, yolov3-tiny, yolov7-tiny, yolov4 or yolo-fastest (default: "
                           "yolov4-tiny or yolov4-tiny-3l, depending on the box sizes)");
  parser.add_string_option("cfg", cfg_path, "Your own cfg instead of -model; a copy is adapted to the classes");
  parser.add_string_option("weights", backbone_path,
                           "Pretrained weights or backbone of that model, or a name from 'darknet download'");
  parser.add_string_option("format", import_options.format,
                           "Label format, if the directory has several: darknet, ultralytics, voc, cvat or coco");
  parser.add_string_option(
      "size", input_size,
      "Network input size, as N or WxH, in multiples of 32 (default: from the image and box sizes)");
  parser.add_flag("tile", use_tiles, "Train on tiles at the images' own resolution (default: if the boxes are tiny)");
  parser.add_flag("no_tile", avoid_tiles, "Resize whole images, however small the boxes are");
  add_recipe_option(parser, recipe_name, "nightjar");
  parser.add_int_option("iterations", options.iteration_count, 1, Section::no_limit,
                        "max_batches (default: depends on the image count)");
  parser.add_fraction_option("valid", import_options.validation_fraction,
                             "Fraction of images for validation, if the dataset has no split");
  parser.add_int_option("seed", import_options.seed, 0, Section::no_limit,
                        "Random seed for the validation split and the anchors");
  parser.add_flag("copy", options.copy_images, "Copy the images instead of linking to them");
  add_skip_bad_flag(parser, import_options.skip_bad);
  if (!parser.parse(args)) return 0;
  if (!import_options.format.empty() && !std::ranges::contains(label_formats, import_options.format))
    throw UsageError(format_text("-format must be one of {:n:s}, not '{}'", label_formats, import_options.format));
  if (!network_name.empty() && !cfg_path.empty())
    throw UsageError("-model and -cfg each select a network; give one of them");
  options.network_name = network_name;
  options.recipe = parse_recipe(recipe_name);
  options.output_directory = output_directory;
  options.cfg_path = cfg_path;
  options.backbone_path = backbone_path;
  if (!input_size.empty()) set_input_size(input_size, options);
  if (use_tiles && avoid_tiles) throw UsageError("-tile and -no_tile contradict each other; give one of them");
  if (use_tiles || avoid_tiles) options.use_tiles = use_tiles;
  if (const PretrainedModel* model = find_model_unless_file_exists(backbone_path)) {
    // For yolov4-tiny's weights, network_name stays empty, so that the box sizes select yolov4-tiny or yolov4-tiny-3l.
    if (network_name.empty() && cfg_path.empty() && model->network_name != "yolov4-tiny")
      options.network_name = model->network_name;
    download_with_progress(*model);
    options.backbone_path = model->get_weights_path();
  }

  ProgressBar progress_bar;
  import_options.warn = make_warning_printer(progress_bar);
  import_options.on_progress = [&](Index done_count, Index total_count) {
    progress_bar.update(done_count, total_count);
  };
  options.log_info = [&](std::string_view message) {
    progress_bar.clear();
    print_info(message);
  };
  const std::string train_command = write_new_run(source, options);
  progress_bar.clear();
  if (backbone_path.empty())
    print_info("Without -weights, training starts from scratch, which takes longer and gives a lower mAP");
  print_info("To train, run:");
  std::println("{}", train_command);
  return 0;
}

}  // namespace nightjar::cli
