#include <algorithm>
#include <print>
#include <ranges>

#include "base/plural.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "data/calibration_file.hpp"
#include "export/calibrator.hpp"
#include "model/digest.hpp"

namespace nightjar::cli {
namespace {

constexpr Index sensitivity_image_count = 8;

/// Returns at most `count` paths, evenly spaced, since neighbors in a list are often similar.
std::vector<Path> sample_paths(std::span<const Path> paths, Index count) {
  count = std::min(count, std::ssize(paths));
  std::vector<Path> samples;
  samples.reserve(count);
  for (Index i = 0; i < count; ++i) samples.push_back(paths[i * std::ssize(paths) / count]);
  return samples;
}

std::string format_accuracy(const Accuracy& accuracy) {
  return accuracy.mean_ap ? format_text("COCO AP {:.4f}, mAP@0.5 {:.4f}", accuracy.primary_metric, *accuracy.mean_ap)
                          : format_text("top-1 accuracy {:.4f}", accuracy.primary_metric);
}

}  // namespace

int run_calibrate(ArgumentParser& parser, ArgumentList args) {
  std::string data_path;
  std::string cfg_path;
  std::string weights_path;
  int image_count = 200;
  float max_accuracy_drop = .01F;
  DeviceRequest device_request{.device = "cpu"};
  DatasetOptions dataset_options{.warn = print_warning};
  parser.add_positional("data", data_path, "The .data file");
  parser.add_model_positionals(cfg_path, weights_path);
  parser.add_int_option("images", image_count, 1, 1'000'000,
                        "Number of training images for calibrating the activation ranges");
  parser.add_fraction_option("max_loss", max_accuracy_drop,
                             "Maximum drop in COCO AP, or in a classifier's top-1 accuracy");
  parser.add_thread_option(device_request);
  add_skip_bad_flag(parser, dataset_options.skip_bad);
  if (!parser.parse(args)) return 0;

  const Graph graph = read_graph(cfg_path, print_warning);
  graph.require_task(graph.is_classifier() ? Task::classification : Task::detection);
  const std::vector<float> parameters = read_weights(graph, weights_path).values;
  const Path output_path = get_calibration_path(weights_path);
  static_cast<void>(OutputFile(output_path));  // fail before the measurements if the path is not writable
  DataFile data_file(data_path, print_warning);
  dataset_options.thread_count = get_host_thread_count(device_request);
  const ValidationSet validation =
      read_validation_set(data_file, apply_class_options(dataset_options, graph, data_file));
  const std::vector<Path> image_paths = sample_paths(
      data_file.contains("train") ? read_image_list(data_file.get_input_path("train")) : validation.dataset.image_paths,
      image_count);

  ProgressBar progress_bar;
  const auto create_backend = [&](DataType precision) {
    device_request.precision = precision == DataType::u8 ? "int8" : "float";
    return open_device(device_request);
  };
  const Calibrator calibrator(
      graph, parameters,
      {.create_backend = create_backend,
       .thread_count = dataset_options.thread_count,
       .on_skipped_image =
           [&](std::string_view message) {
             if (!dataset_options.skip_bad) throw Error("{}; replace it, or add -skip_bad", message);
             make_warning_printer(progress_bar)(message);
           },
       .on_progress = [&](Index done_count, Index total_count) { progress_bar.update(done_count, total_count); }});
  const auto print_line = [&](std::string_view line) {
    progress_bar.clear();
    std::println("{}", line);
    static_cast<void>(std::fflush(stdout));
  };

  print_line(format_text("Measuring the activation ranges on {}, and the accuracy on {}",
                         format_count(std::ssize(image_paths), "image"),
                         format_count(validation.dataset.size(), "validation image")));
  Calibration calibration = calibrator.measure_ranges(image_paths);
  const Accuracy fp32_accuracy = calibrator.measure_accuracy(validation, std::nullopt);
  print_line("FP32: " + format_accuracy(fp32_accuracy));
  if (fp32_accuracy.primary_metric <= 0 && max_accuracy_drop < 1)
    throw Error(
        "the FP32 accuracy is 0, so no loss can be measured; check the validation labels and the weights, or "
        "add -max_loss 1 to accept any loss");
  const auto validate_int8_accuracy = [&] {
    const Accuracy accuracy = calibrator.measure_accuracy(validation, calibration);
    print_line(format_text("INT8 in {} of {}: {}", list_int8_sections(graph, calibration).size(),
                           format_count(std::ranges::count_if(graph.layers, &Layer::as<Conv>), "convolution"),
                           format_accuracy(accuracy)));
    return fp32_accuracy.primary_metric - accuracy.primary_metric <= max_accuracy_drop;
  };
  if (!validate_int8_accuracy()) {
    const std::vector<int> ranking =
        calibrator.rank_by_sensitivity(calibration, sample_paths(image_paths, sensitivity_image_count));
    for (std::size_t count = 1; calibration.float_sections.size() < ranking.size(); count += (count + 1) / 2) {
      calibration.float_sections.insert_range(ranking | std::views::take(count));
      if (validate_int8_accuracy()) break;
    }
    print_line(format_text("Sensitive layers that stay in floating point: {:n}", calibration.float_sections));
  }
  write_file(output_path, serialize_calibration(graph, calibration, compute_digest(parameters)));
  print_line(format_text("Wrote {}; {}", output_path.string(),
                         list_int8_sections(graph, calibration).empty()
                             ? "no convolution runs in INT8, so -precision int8 is no faster than -precision half"
                             : "add -precision int8 to use it"));
  return 0;
}

}  // namespace nightjar::cli
