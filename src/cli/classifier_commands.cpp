#include <print>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "detect/classify.hpp"
#include "eval/evaluate.hpp"

namespace nightjar::cli {

int run_classifier_predict(ArgumentParser& parser, ArgumentList args) {
  ModelArguments model_args{.task = Task::classification};
  std::string image_path;
  int top_k = 0;
  model_args.add_arguments(parser);
  parser.add_optional_positional("image", image_path,
                                 "Image file (default: read paths from standard input, one per line)");
  parser.add_int_option("t", top_k, 1, Section::no_limit,
                        "Number of classes to print (default: top in the .data file)");
  if (!parser.parse(args)) return 0;

  LoadedModel model = load_model(model_args);
  if (top_k == 0) top_k = get_top_k(model.data_file, static_cast<int>(model.class_names.size()));
  int exit_status = 0;
  const auto report_error = [&](std::string_view message) {
    print_error(message);
    exit_status = 1;
  };
  const auto classify_image = [&](const Path& path) {
    const auto print_result = [&](const ClassificationResult& result) {
      print_inference_time(path, result.inference_seconds);
      for (const ClassScore& score : get_top_k_classes(result.prediction, top_k))
        std::println("{}: {:f}", model.class_names[score.class_id], score.value);
    };
    try {
      classify_images(*model.network, make_file_source(std::span(&path, 1), /*decoder_thread_count=*/0, report_error),
                      print_result);
    } catch (const Error& error) {
      report_error(error.what());
    }
  };
  if (image_path.empty()) {
    for_each_stdin_path(classify_image);
  } else {
    classify_image(image_path);
  }
  return exit_status;
}

int run_classifier_valid(ArgumentParser& parser, ArgumentList args) {
  ModelArguments model_args{.task = Task::classification};
  DatasetOptions dataset_options{.warn = print_warning};
  model_args.add_arguments(parser);
  model_args.add_batch_option(parser);
  add_skip_bad_flag(parser, dataset_options.skip_bad);
  if (!parser.parse(args)) return 0;

  LoadedModel model = load_model(model_args);
  dataset_options.thread_count = get_host_thread_count(model_args.device_request);
  dataset_options = apply_class_options(dataset_options, model.network->get_graph(), model.data_file);
  const Dataset dataset = read_validation_set(model.data_file, dataset_options).dataset;
  const int top_k = get_top_k(model.data_file, dataset_options.class_count);
  const auto print_running_accuracy = [&](const AccuracyCounts& counts) {
    std::println("{}: top 1: {:f}, top {}: {:f}", counts.image_count - 1, counts.get_top_1_accuracy(), top_k,
                 counts.get_top_k_accuracy());
  };
  const ImageSource source = make_evaluation_source(dataset.image_paths, dataset_options.thread_count, print_warning);
  const ClassificationMetrics metrics =
      evaluate_classifier(*model.network, source, dataset, /*first_index=*/0, top_k, print_running_accuracy)
          .get_metrics();
  print_metrics(metrics, {}, model.class_names);
  require_all_evaluated(metrics.total.image_count, dataset.size(), dataset_options.skip_bad);
  return 0;
}

}  // namespace nightjar::cli
