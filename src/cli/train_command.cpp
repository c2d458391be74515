#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <ranges>

#include "base/system.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/preview_arguments.hpp"
#include "cli/train_display.hpp"
#include "distributed/supervisor.hpp"
#include "distributed/worker_runtime.hpp"
#include "train/worker.hpp"

namespace nightjar::cli {
namespace {

constexpr int int_max = std::numeric_limits<int>::max(), max_worker_count = 1024;

/// Returns the shell command that resumes from `checkpoint_path`. `weights_path` is the weights argument in `args`, or
/// empty if there is none.
std::string format_resume_command(std::vector<std::string> args, const std::string& weights_path,
                                  const Path& checkpoint_path) {
  if (!checkpoint_path.empty()) {
    std::erase_if(args, [](const std::string& arg) { return arg == "-clear" || arg.starts_with("-clear="); });
    if (const auto weights_arg = std::ranges::find(args, weights_path);
        !weights_path.empty() && weights_arg != args.end())
      args.erase(weights_arg);
    args.push_back(checkpoint_path.string());
  }
  std::string command = os::quote_shell_argument(os::get_program_name());
  for (const std::string& arg : args) command += " " + os::quote_shell_argument(arg);
  return command;
}

/// Reads a text file to send to the workers' stdin. The size limits of read_lines() apply.
std::string read_worker_input_file(const Path& path) {
  return {std::from_range, read_lines(path) | std::views::join_with('\n')};
}

void add_cluster_options(ArgumentParser& parser, ClusterFlags& cluster_flags) {
  parser.add_int_option("workers", cluster_flags.worker_count, 1, max_worker_count,
                        "Number of CPU workers; the cores are divided among them");
  parser.add_int_option("machines", cluster_flags.machine_count, 1, max_worker_count,
                        "Number of nodes that run this command");
  parser.add_int_option("rank", cluster_flags.node_rank, 0, max_worker_count, "Rank of this node, starting at 0");
  parser.add_string_option("rendezvous", cluster_flags.rendezvous, "HOST[:PORT] of the node with rank 0");
  parser.add_string_option("interface", cluster_flags.interface_name,
                           "Network interface for communication between nodes; the network must be trusted");
}

int run_train(ArgumentParser& parser, ArgumentList args, Task task) {
  const bool is_detector = task == Task::detection;
  TrainOptions options{.task = task};
  TrainDisplayOptions display_options;
  ClusterFlags cluster_flags;
  std::string data_path;
  std::string cfg_path;
  std::string weights_path;
  std::string recipe_name;
  int seed = -1;
  int cache_mib = static_cast<int>(std::min<std::size_t>(2048, os::get_available_memory() / 4 >> 20));
  int timeout_seconds = 600;
  int max_restarts = 3;
  bool no_nccl = false;
  parser.add_positional("data", data_path, "The .data file");
  parser.add_positional("cfg", cfg_path, "Network .cfg file, with the training hyperparameters");
  parser.add_optional_positional("weights", weights_path, "A checkpoint to resume, or a backbone to start from");
  parser.add_device_options(options.device, &cluster_flags.gpus);
  parser.add_flag(is_detector ? "map" : "topk", options.evaluate_map,
                  "Evaluate on the validation set during training, and save the best weights");
  parser.add_int_option("mAP_epochs", options.eval_interval_epochs, 1, int_max,
                        "Epochs between evaluations (at least 100 iterations)");
  parser.add_int_option("map_batch", options.eval_batch_size, 1, 1024,
                        "Images per forward pass in evaluation (default: from the free memory)");
  if (is_detector) add_eval_options(parser, options.eval_options);
  if (is_detector) add_recipe_option(parser, recipe_name, "the .data file's recipe, or darknet");
  parser.add_int_option("early_stop", options.early_stop_count, 1, int_max,
                        "End the run after N evaluations without a gain");
  parser.add_factor_option("time_limit", options.time_limit_minutes,
                           "Shorten the schedule so that training takes at most X minutes", /*max_value=*/1e6F);
  add_skip_bad_flag(parser, options.skip_bad);
  parser.add_flag("clear", options.clear, "Start at iteration 0, ignoring the iteration stored in the weights");
  parser.add_int_option("save_weights", options.save_interval, 1, int_max,
                        "Iterations between numbered checkpoints (default: saveweights in the .data file)");
  parser.add_int_option("seed", seed, 0, int_max,
                        "Random seed (default: the resumed run's seed, or a generated one, which is printed)");
  parser.add_int_option("subdivisions", options.subdivisions, 1, int_max,
                        "Micro-batches per batch (default: the fewest that fit on a GPU; the cfg's on the CPU)");
  parser.add_int_option("cache_mb", cache_mib, 0, int_max, "Size of the decoded image cache on this node, in MiB");
  parser.add_flag("dont_show", display_options.dont_show, "Do not open the chart window");
  parser.add_flag("show_imgs", display_options.show_imgs,
                  "Write the first augmented samples, with their boxes, as aug_*.jpg");
  if (is_detector)
    parser.add_flag("verbose", display_options.verbose, "Print the loss of every head, even with show_details=0");
  parser.add_string_option("chart", display_options.chart_path, "Continue drawing on this chart from an earlier run");
  add_preview_options(parser, display_options.preview);
  add_cluster_options(parser, cluster_flags);
  parser.add_int_option("sync_every", options.sync_every, 1, 10'000,
                        "Model averaging interval of each weight, in optimizer steps");
  parser.add_int_option("batch_scale", options.batch_scale, 1, max_worker_count,
                        "Multiply the cfg's batch size by N; each step then counts as N iterations");
  parser.add_factor_option("rate_factor", options.rate_factor,
                           "Multiply the cfg's learning rate by X (default: derived from -batch_scale)");
  parser.add_flag("no_nccl", no_nccl, "All-reduce through host memory instead of NCCL");
  parser.add_int_option("timeout", timeout_seconds, 2, 1'000'000,
                        "Seconds to wait for another worker; one that stalls for half this time counts as hung");
  parser.add_int_option("restarts", max_restarts, 0, 1000, "Maximum consecutive restarts without a new checkpoint");
  if (!parser.parse(args)) return 0;

  finalize_preview_options(display_options.preview);
  options.recipe = parse_recipe(recipe_name);
  if (options.early_stop_count > 0 && !options.evaluate_map)
    throw UsageError(format_text("-early_stop needs evaluations; add -{}", is_detector ? "map" : "topk"));
  options.data_path = data_path;
  options.cfg_path = cfg_path;
  if (!weights_path.empty()) options.weights_path = weights_path;
  if (seed >= 0) options.seed = seed;
  options.cache_bytes = static_cast<std::size_t>(cache_mib) << 20;
  if (cluster_flags.worker_count > 0 && to_lower(options.device.device) == "cuda")
    throw UsageError("-workers applies only to the CPU; select GPUs with -gpus, such as -gpus 0,1");
  if (cluster_flags.worker_count > 0 && options.device.device.empty()) options.device.device = "cpu";
  const ClusterConfig cluster = resolve_cluster_config(cluster_flags, [&] { return selects_gpu(options.device); });

  // The supervisor starts each worker with this same command line, and run_worker() does not return. A worker's stdin
  // holds the .data file and the cfg, separated by a NUL byte.
  if (const auto serialized_launch_config = read_worker_launch_config()) {
    const std::string worker_input = InputFile(stdin, "standard input").read_to_end(max_list_bytes);
    const std::size_t separator_offset = worker_input.find('\0');
    options.data_lines = split_lines(worker_input.substr(0, separator_offset));
    options.cfg_lines = split_lines(worker_input.substr(separator_offset + 1));
    run_worker(WorkerLaunchConfig::deserialize(*serialized_launch_config), cluster,
               {.timeout = std::chrono::seconds(timeout_seconds), .use_nccl = !no_nccl}, options,
               *make_train_display(display_options, options.eval_options));
  }
  std::vector<std::string> command_args{is_detector ? "detector" : "classifier", "train"};
  command_args.append_range(parser.get_canonical_args());
  const SupervisorResult run_result = supervise_workers(
      command_args, cluster,
      {.timeout = std::chrono::seconds(timeout_seconds),
       .max_restarts = max_restarts,
       .log_info = print_info,
       .warn = print_warning,
       .worker_stdin = read_worker_input_file(options.data_path) + '\0' + read_worker_input_file(options.cfg_path)});
  if (run_result.is_finished) return 0;
  print_info(cluster.node_rank > 0
                 ? "Stopped. The node with rank 0 prints the resume command"
                 : format_text("Stopped. To {}, run:\n  {}",
                               run_result.checkpoint_path.empty() ? "start again" : "resume",
                               format_resume_command(command_args, weights_path, run_result.checkpoint_path)));
  return signal_exit_base + (run_result.stop_signal != 0 ? run_result.stop_signal : SIGTERM);
}

}  // namespace

int run_detector_train(ArgumentParser& parser, ArgumentList args) { return run_train(parser, args, Task::detection); }
int run_classifier_train(ArgumentParser& parser, ArgumentList args) {
  return run_train(parser, args, Task::classification);
}

}  // namespace nightjar::cli
