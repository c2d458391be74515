#include <print>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "eval/evaluate.hpp"
#include "eval/proposal_recall.hpp"

namespace nightjar::cli {

int run_detector_recall(ArgumentParser& parser, ArgumentList args) {
  ModelArguments model_args;
  DatasetOptions dataset_options{.warn = print_warning};
  model_args.add_arguments(parser);
  model_args.add_batch_option(parser);
  add_skip_bad_flag(parser, dataset_options.skip_bad);
  if (!parser.parse(args)) return 0;

  LoadedModel model = load_model(model_args);
  dataset_options.thread_count = get_host_thread_count(model_args.device_request);
  dataset_options.class_count = static_cast<int>(model.class_names.size());
  const Dataset dataset = read_validation_set(model.data_file, dataset_options).dataset;
  ProposalRecallAccumulator accumulator;
  const auto add_result = [&](DetectionResult result) {
    accumulator.add_image(std::move(result.prediction), dataset.targets[result.image_index]);
    std::println(stderr, "{}", accumulator.format_log_line(result.image_index));
  };
  const ImageSource source = make_evaluation_source(dataset.image_paths, dataset_options.thread_count, print_warning);
  const Index evaluated_count =
      detect_images(*model.network, source, ProposalRecallAccumulator::detect_options, add_result);
  require_all_evaluated(evaluated_count, source.image_count, dataset_options.skip_bad);
  return 0;
}

}  // namespace nightjar::cli
