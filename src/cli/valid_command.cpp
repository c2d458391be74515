#include <print>

#include "base/plural.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "eval/evaluate.hpp"
#include "eval/result_files.hpp"

namespace nightjar::cli {

int run_detector_valid(ArgumentParser& parser, ArgumentList args) {
  ModelArguments model_args;
  std::string output_prefix;
  bool skip_bad = false;
  model_args.add_arguments(parser);
  model_args.add_batch_option(parser);
  parser.add_string_option("out", output_prefix, "Filename prefix of the result files");
  add_skip_bad_flag(parser, skip_bad);
  if (!parser.parse(args)) return 0;

  LoadedModel model = load_model(model_args);
  const std::vector<Path> image_paths = read_image_list(model.data_file.get_input_path("valid"));
  const auto writer = make_result_writer(model.data_file, model.class_names, image_paths, output_prefix);
  ProgressBar progress_bar;
  const ImageSource source = make_evaluation_source(image_paths, get_host_thread_count(model_args.device_request),
                                                    make_warning_printer(progress_bar));
  const auto add_result = [&](const DetectionResult& result) {
    writer->add_result(image_paths[result.image_index], result);
    progress_bar.update(result.image_index + 1, source.image_count);
  };
  const Index evaluated_count = detect_images(*model.network, source, evaluation_detect_options, add_result);
  progress_bar.clear();
  if (evaluated_count > 0)
    std::println(stderr, "Wrote the results for {} to {}", format_count(evaluated_count, "image"),
                 writer->finish().string());
  require_all_evaluated(evaluated_count, source.image_count, skip_bad);
  return 0;
}

}  // namespace nightjar::cli
