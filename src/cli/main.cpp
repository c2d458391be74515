#include <algorithm>
#include <array>
#include <cstdio>
#include <print>
#include <ranges>
#include <vector>

#include "base/input_registry.hpp"
#include "base/signals.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/flag_syntax.hpp"

namespace nightjar::cli {
namespace {

struct Command {
  std::string_view name, summary;
  int (*run)(ArgumentParser&, ArgumentList);
};

constexpr auto commands = std::to_array<Command>({
    {.name = "detector train",
     .summary = "Train a detector from scratch, a backbone or a checkpoint",
     .run = run_detector_train},
    {.name = "detector test",
     .summary = "Detect objects in images and directories, and draw them",
     .run = run_detector_test},
    {.name = "detector demo",
     .summary = "Detect and track objects in a camera, a video or a stream",
     .run = run_detector_demo},
    {.name = "detector map", .summary = "Compute a detector's mAP on the validation set", .run = run_detector_map},
    {.name = "detector valid",
     .summary = "Write validation detections in a benchmark's result format",
     .run = run_detector_valid},
    {.name = "detector recall",
     .summary = "Compute class-agnostic recall on the validation set",
     .run = run_detector_recall},
    {.name = "detector check",
     .summary = "Validate a training run's files and print dataset statistics",
     .run = run_detector_check},
    {.name = "detector calc_anchors", .summary = "Fit anchors to the training labels", .run = run_calc_anchors},
    {.name = "classifier train", .summary = "Train a classifier", .run = run_classifier_train},
    {.name = "classifier valid",
     .summary = "Compute a classifier's accuracy on the validation set",
     .run = run_classifier_valid},
    {.name = "classifier predict", .summary = "Print the top-k classes of images", .run = run_classifier_predict},
    {.name = "classifier demo", .summary = "Classify a camera, a video or a stream", .run = run_classifier_demo},
    {.name = "download", .summary = "Download a pretrained model, or list them", .run = run_download},
    {.name = "init", .summary = "Create a training run from a directory of labeled images", .run = run_init},
    {.name = "cfg", .summary = "Print the cfg of a standard network", .run = run_cfg},
    {.name = "calibrate", .summary = "Prepare a network for INT8 inference", .run = run_calibrate},
    {.name = "export", .summary = "Export a network to ONNX", .run = run_export},
    {.name = "coco", .summary = "Compute the COCO metrics of a detection results file", .run = run_coco},
    {.name = "detect", .summary = "Like 'detector test', with the COCO class names", .run = run_detect},
    {.name = "partial", .summary = "Extract a network's first layers as backbone weights", .run = run_partial},
    {.name = "bench", .summary = "Benchmark inference and training, in total and per layer", .run = run_bench},
    {.name = "selftest",
     .summary = "Test a device's kernels against the reference implementation",
     .run = run_selftest},
    {.name = "version", .summary = "Print the version, build options and available devices", .run = run_version},
});

std::string format_usage() {
  std::string text = "Usage: darknet COMMAND [ARGUMENTS]\n\n";
  for (const Command& command : commands) text += format_text("  {:<24}{}\n", command.name, command.summary);
  return text + "\n'darknet COMMAND --help' lists a command's arguments.";
}

/// Darknet's commands that Nightjar lacks.
constexpr auto missing_commands = std::to_array<std::string_view>({"3d",
                                                                   "art",
                                                                   "average",
                                                                   "captcha",
                                                                   "cfglayers",
                                                                   "cifar",
                                                                   "classify",
                                                                   "compare",
                                                                   "denormalize",
                                                                   "dice",
                                                                   "go",
                                                                   "imtest",
                                                                   "nightmare",
                                                                   "normalize",
                                                                   "oneoff",
                                                                   "ops",
                                                                   "rescale",
                                                                   "reset",
                                                                   "rgbgr",
                                                                   "rnn",
                                                                   "speed",
                                                                   "statistics",
                                                                   "super",
                                                                   "tag",
                                                                   "test",
                                                                   "vid",
                                                                   "visualize",
                                                                   "voxel",
                                                                   "writing",
                                                                   "yolo",
                                                                   "detector draw",
                                                                   "classifier gun",
                                                                   "classifier label",
                                                                   "classifier test",
                                                                   "classifier threat",
                                                                   "classifier try",
                                                                   "classifier valid10",
                                                                   "classifier validcrop",
                                                                   "classifier validfull",
                                                                   "classifier validmulti"});

/// Returns advice for a name in `missing_commands`, or "" if no command replaces it.
std::string_view suggest_replacement(std::string_view name) {
  if (name == "ops" || name == "speed" || name == "cfglayers")
    return "; 'darknet bench CFG' prints each layer's operations and time";
  return name == "classify" ? "; use 'darknet classifier predict'" : "";
}

bool is_command_word(std::string_view word) {
  return std::ranges::any_of(
      commands, [&](const Command& command) { return std::ranges::contains(split(command.name, " "), word); });
}

/// Whether `word`, which follows `flag` and precedes the end of the command name, is the value of that flag. The
/// command's own flags are not known yet, so one that Darknet lacks takes any word that is not part of a command name.
bool is_flag_value(std::string_view flag, std::string_view word) {
  if (!is_flag(flag) || flag.contains('=')) return false;
  const DarknetFlagKind kind = classify_darknet_flag(flag);
  return kind == DarknetFlagKind::value_flag || parse_number(word) ||
         (kind == DarknetFlagKind::unknown && !is_command_word(word));
}

/// Removes the next word of the command name from `args`, searching from `index`, which it sets to that word's
/// position. Returns "" if only flags and their values remain.
std::string extract_command_word(std::vector<std::string>& args, std::size_t& index) {
  for (const std::size_t start_index = index; index < args.size(); ++index) {
    if (is_flag(args[index]) || (index > start_index && is_flag_value(args[index - 1], args[index]))) continue;
    std::string word = std::move(args[index]);
    args.erase(args.begin() + static_cast<Index>(index));
    return word;
  }
  return "";
}

/// Removes the one or two words of the command name from `args`, in which flags may precede either.
std::string extract_command_name(std::vector<std::string>& args) {
  std::size_t index = 0;
  std::string name = extract_command_word(args, index);
  if (name == "detector" || name == "classifier") name += " " + extract_command_word(args, index);
  return std::string(trim(name));
}

int dispatch_command(std::vector<std::string> args) {
  if (!args.empty() && is_flag(args[0]) && get_flag_key(args[0]) == "version") args[0] = "version";
  const std::string name = extract_command_name(args);
  if (const auto command =
          std::ranges::find(commands, name == "detector calcanchors" ? "detector calc_anchors" : name, &Command::name);
      command != commands.end()) {
    ArgumentParser parser(std::string(command->name), std::string(command->summary));
    return command->run(parser, args);
  }
  if (std::ranges::contains(missing_commands, name))
    throw Error("Darknet's command '{}' is not provided{}", name, suggest_replacement(name));
  if (name == "help" || name.ends_with(" help") ||
      std::ranges::contains(args | std::views::filter(is_flag), "help", get_flag_key)) {
    std::println("{}", format_usage());
    return 0;
  }
  if (name.empty()) throw UsageError("no command was given\n" + format_usage());
  const auto command_names = commands | std::views::transform(&Command::name) | std::ranges::to<std::vector>();
  throw UsageError(
      format_text("unknown command '{}'{}\n{}", name, format_suggestion(name, command_names), format_usage()));
}

int report_error(const char* message, int exit_status) noexcept {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", message));  // NOLINT(modernize-use-std-print): must not throw
  return exit_status;
}

/// Returns the process exit status. `error_message` is null unless the command threw. A failed write to stdout takes
/// precedence over it, as the root cause. If no error is reported, a stop signal gives the status 128 + its number.
int finish_command(int exit_status, const char* error_message = nullptr) noexcept {
  constexpr int sigpipe = 13;
  const bool output_failed = std::fflush(stdout) != 0 || std::ferror(stdout) != 0;
  if (output_failed && get_stop_signal() == 0)
    return had_broken_pipe() ? signal_exit_base + sigpipe : report_error("cannot write to standard output", 1);
  if (error_message && !output_failed) return report_error(error_message, exit_status);
  return get_stop_signal() != 0 ? signal_exit_base + get_stop_signal() : exit_status;
}

}  // namespace
}  // namespace nightjar::cli

int main(int argc, char** argv) {
  using namespace nightjar;
  using namespace nightjar::cli;
  try {
    std::vector<std::string> args = os::initialize_process(argc, argv);
    install_signal_handlers();
    enable_input_registry();
    register_input(stdin);
    return finish_command(dispatch_command(std::move(args)));
  } catch (const Interrupted&) {
    return finish_command(1);
  } catch (const UsageError& error) {
    return finish_command(2, error.what());
  } catch (const std::bad_alloc&) {
    return finish_command(1, "out of memory");
  } catch (const std::exception& error) {
    return finish_command(1, error.what());
  }
}
