#include <print>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/detect_arguments.hpp"
#include "cli/model_arguments.hpp"
#include "eval/coco_evaluation.hpp"
#include "eval/evaluate.hpp"
#include "eval/report.hpp"

namespace nightjar::cli {
namespace {

void evaluate_darknet_map(LoadedModel& model, const DatasetOptions& dataset_options, const EvalOptions& options,
                          const std::string& report_path, const std::string& report_title) {
  if (!report_path.empty())
    static_cast<void>(OutputFile(report_path));  // fail before evaluation if the path is not writable
  ValidationSet validation = read_validation_set(model.data_file, dataset_options);
  for (std::vector<GroundTruth>& targets : validation.dataset.targets)
    std::erase_if(targets, [&](const GroundTruth& target) { return !options.includes_class(target.class_id); });
  ErrorAnalysisReport report(validation.dataset, model.class_names, options);
  const Stopwatch stopwatch;
  ProgressBar progress_bar;
  const int image_count = validation.dataset.size();
  int evaluated_count = 0;
  const auto on_image_done = [&](int image_index, const Detections& detections) {
    if (!report_path.empty()) report.add_image(image_index, detections);
    ++evaluated_count;
    progress_bar.update(image_index + 1, image_count);
  };
  const ImageSource source = make_evaluation_source(validation.dataset.image_paths, dataset_options.thread_count,
                                                    make_warning_printer(progress_bar));
  MeanApAccumulator accumulator =
      evaluate_detector(*model.network, source, validation, /*first_index=*/0, options, on_image_done);
  const DetectionMetrics metrics = accumulator.compute_metrics();
  progress_bar.clear();
  print_metrics(metrics, options, model.class_names);
  static_cast<void>(std::fflush(stdout));
  std::println(stderr, "Total Detection Time: {:.3f} Seconds", stopwatch.get_elapsed_seconds());
  require_all_evaluated(evaluated_count, image_count, dataset_options.skip_bad);
  if (!report_path.empty()) write_file(report_path, report.render_html(report_title, metrics, accumulator));
}

void evaluate_coco_metrics(LoadedModel& model, const DatasetOptions& dataset_options, const DetectOverrides& overrides,
                           const Path& annotations_path) {
  const Dataset dataset = annotations_path.empty()
                              ? read_validation_set(model.data_file, dataset_options).dataset
                              : Dataset{.image_paths = read_image_list(model.data_file.get_input_path("valid"))};
  CocoEvaluation evaluation(dataset, model.class_names, annotations_path);
  evaluation.select_classes(overrides.class_ids);
  ProgressBar progress_bar;
  const ImageSource source =
      make_evaluation_source(dataset.image_paths, dataset_options.thread_count, make_warning_printer(progress_bar));
  const auto add_result = [&](const DetectionResult& result) {
    evaluation.add_result(result);
    progress_bar.update(result.image_index + 1, source.image_count);
  };
  const Index evaluated_count =
      detect_images(*model.network, source, overrides.apply_to(evaluation_detect_options), add_result);
  progress_bar.clear();
  std::print("{}", std::move(evaluation).compute_summary(dataset_options.thread_count));
  static_cast<void>(std::fflush(stdout));
  require_all_evaluated(evaluated_count, source.image_count, dataset_options.skip_bad);
}

}  // namespace

int run_detector_map(ArgumentParser& parser, ArgumentList args) {
  ModelArguments model_args;
  EvalOptions options;
  DetectArguments detect_args;
  DatasetOptions dataset_options{.warn = print_warning};
  std::string annotations_path;
  std::string report_path;
  bool use_coco_metrics = false;
  model_args.add_arguments(parser);
  model_args.add_batch_option(parser);
  model_args.add_input_options(parser);
  detect_args.add_arguments(parser);
  add_eval_options(parser, options);
  parser.add_int_option("points", options.recall_point_count, 0, 100'000,
                        "Recall points: 101 for COCO, 11 for VOC 2007, 0 for the area under the curve");
  parser.add_flag("coco", use_coco_metrics, "Print the 12 COCO metrics instead of Darknet's mAP");
  parser.add_string_option("annotations", annotations_path,
                           "Like -coco, with the ground truth from this COCO JSON file");
  parser.add_string_option("report", report_path,
                           "Write PR curves, class confusions and the worst errors to this .html file");
  add_skip_bad_flag(parser, dataset_options.skip_bad);
  if (!parser.parse(args)) return 0;
  if (options.recall_point_count == 1) throw UsageError("-points must be 0 or at least 2");
  if (!report_path.empty() && !to_lower(Path(report_path).extension().string()).starts_with(".htm"))
    throw UsageError("the -report file must end in .html");
  use_coco_metrics |= !annotations_path.empty();

  LoadedModel model = load_model(model_args);
  options.overrides = detect_args.create_overrides(model.class_names);
  dataset_options.thread_count = get_host_thread_count(model_args.device_request);
  dataset_options.class_count = static_cast<int>(model.class_names.size());
  if (!use_coco_metrics || !report_path.empty())
    evaluate_darknet_map(model, dataset_options, options, report_path,
                         Path(model_args.weights_path).filename().string());
  if (use_coco_metrics) evaluate_coco_metrics(model, dataset_options, options.overrides, annotations_path);
  return 0;
}

}  // namespace nightjar::cli
