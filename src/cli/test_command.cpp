#include <algorithm>
#include <array>
#include <cerrno>
#include <print>
#include <ranges>

#include "base/input_registry.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/detect_arguments.hpp"
#include "cli/draw_arguments.hpp"
#include "cli/image_inputs.hpp"
#include "cli/model_arguments.hpp"
#include "data/dataset.hpp"
#include "data/labels.hpp"
#include "detect/detected_objects.hpp"
#include "detect/detection_writer.hpp"
#include "detect/inference_loop.hpp"
#include "image/opencv.hpp"

namespace nightjar::cli {
namespace {

constexpr const char* predictions_path = "predictions.jpg";

struct TestOptions {
  ModelArguments model_args;
  std::vector<std::string> input_arguments;
  std::string result_path, output_directory;
  DetectOptions detect_options;
  DetectArguments detect_args;
  DrawArguments draw_args;
  bool ext_output = false, dont_show = false, save_labels = false, overwrite_labels = false;
};

/// Returns advice for an unreadable image whose extension is that of an image list or a video, or else "".
std::string suggest_input_method(const Path& path) {
  static constexpr auto video_extensions =
      std::to_array<std::string_view>({".avi", ".flv", ".h264", ".h265", ".m4v", ".mjpg", ".mkv", ".mov", ".mp4",
                                       ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"});
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".txt" || extension == ".list" || extension == ".lst")
    return "; give a list of images on standard input: < " + os::quote_shell_argument(path.string());
  return std::ranges::contains(video_extensions, extension) ? "; use 'darknet detector demo' for a video" : "";
}

void create_parent_directory(const Path& path) {
  if (std::error_code ignored; path.has_parent_path() && !std::filesystem::is_directory(path.parent_path(), ignored))
    create_writable_directory(path.parent_path());
}

void require_not_label_file(const Path& result_path, std::span<const Path> image_paths) {
  if (to_lower(result_path.extension().string()) != ".txt") return;
  for (const Path& image_path : image_paths)
    for (const Path& label_path : find_label_files(image_path))
      if (std::error_code ignored; std::filesystem::equivalent(label_path, result_path, ignored))
        throw Error("{}: -out would overwrite the label file of {}; use a name such as result.json",
                    result_path.string(), image_path.string());
}

/// Runs detection on a sequence of images, and writes the requested outputs: stdout, results, labels and drawn images.
class ImageDetectionRunner {
 public:
  /// `inputs` are the images and directories that -output_directory mirrors, and `image_paths` are their images.
  ImageDetectionRunner(const TestOptions& options, std::span<const Path> inputs, std::span<const Path> image_paths)
      : options_(options),
        model_(load_model(options.model_args)),
        overrides_(options.detect_args.create_overrides(model_.class_names)),
        detect_options_(overrides_.apply_to(options.detect_options)),
        style_(options.draw_args.create_style()),
        labels_(get_drawable_names(model_.class_names, style_, print_warning)),
        show_window_(!options.dont_show && options.output_directory.empty()) {
    if (options.output_directory.empty()) {
      require_not_input(predictions_path);
    } else {
      output_directory_.emplace(options.output_directory, inputs, image_paths);
    }
    if (options.result_path.empty()) return;
    require_not_label_file(options.result_path, image_paths);
    result_writer_.emplace(options.result_path, model_.class_names);
    if (has_image_extension(options.result_path))
      throw Error("{}: -out writes JSON or CSV, but this path has an image extension; use a name such as result.json",
                  options.result_path);
  }

  void process_image(const Path& path, bool draw_immediately) {
    const auto on_unreadable = [&](std::string_view message) { report_unreadable(path, message); };
    try {
      detect_images(*model_.network, make_file_source(std::span(&path, 1), /*decoder_thread_count=*/0, on_unreadable),
                    detect_options_,
                    [&](DetectionResult result) { write_outputs(path, std::move(result), draw_immediately); });
    } catch (const Error& error) {
      report_failure(error.what());
    }
  }

  /// `with_prompts` prints the same prompts as for_each_stdin_path(), although the images are read ahead.
  void process_image_list(std::span<const Path> image_paths, bool with_prompts) {
    const Index image_count = std::ssize(image_paths);
    const auto should_stop = [] { return get_stop_signal() != 0; };
    const auto advance_to_next_image = [&] {
      image_paths = image_paths.subspan(1);
      if (with_prompts) return prompt_for_path();
      if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category());
      progress_bar_.update(image_count - std::ssize(image_paths), image_count);
    };
    const auto on_unreadable = [&](std::string_view message) {
      report_unreadable(image_paths.front(), message);
      advance_to_next_image();
    };
    const auto on_result = [&](DetectionResult result) {
      write_outputs(image_paths.front(), std::move(result), /*draw_immediately=*/false);
      advance_to_next_image();
    };
    if (with_prompts) prompt_for_path();
    while (!image_paths.empty() && !should_stop()) {
      ImageSource source =
          make_file_source(image_paths, get_host_thread_count(options_.model_args.device_request), on_unreadable);
      source.should_stop = should_stop;
      try {
        detect_images(*model_.network, source, detect_options_, on_result);
      } catch (const Error&) {
        // An inference error fails a whole batch. Its images run again one at a time, which reports the failing ones.
        for (int i = 0; i < model_.network->get_batch_size() && !image_paths.empty() && !should_stop(); ++i) {
          process_image(image_paths.front(), /*draw_immediately=*/false);
          advance_to_next_image();
        }
      }
    }
    progress_bar_.clear();
    if (with_prompts) std::println("");
  }

  /// Publishes the file of -out, unless every image failed.
  void commit_results() {
    if (result_writer_ && (processed_count_ > 0 || failure_count_ == 0)) result_writer_->commit();
  }

  int finish() {
    commit_results();
    if (pending_image_.w > 0) draw_pending_image();
    return failure_count_ > 0 ? 1 : 0;
  }

 private:
  /// A failure makes the exit status 1, but the outputs of the other images are kept.
  void report_failure(std::string_view message) {
    progress_bar_.clear();
    print_error(message);
    ++failure_count_;
  }

  void report_unreadable(const Path& path, std::string_view message) {
    report_failure(std::string(message) + suggest_input_method(path));
  }

  /// Without an output directory, each image overwrites predictions.jpg, so without `draw_immediately` or a window only
  /// the last one is drawn, by finish().
  void write_outputs(const Path& path, DetectionResult result, bool draw_immediately) {
    try {
      progress_bar_.clear();
      print_inference_time(path, result.inference_seconds);
      objects_ = to_detected_objects(result.prediction, model_.class_names);
      pending_image_ = std::move(result.image.owned_image);
      std::print("{}",
                 format_objects(objects_, model_.class_names, options_.ext_output, pending_image_.w, pending_image_.h));
      if (result_writer_) result_writer_->add_image(path, pending_image_.w, pending_image_.h, result.prediction);
      ++processed_count_;
      if (output_directory_) {
        const Path output_path = output_directory_->get_output_path(path);
        create_parent_directory(output_path);
        draw_pending_image(output_path);
      } else if (draw_immediately || show_window_) {
        draw_pending_image();
      }
      if (options_.save_labels) save_labels(path);
    } catch (const Error& error) {
      report_failure(error.what());
    }
  }

  void draw_pending_image(const Path& output_path = predictions_path) {
    const Image annotated_image =
        draw_annotations(std::exchange(pending_image_, {}), make_annotations(objects_, labels_), style_);
    write_image(output_path, annotated_image);
    if (!show_window_ ||
        opencv::show_image("predictions", annotated_image, /*wait_for_key=*/true) != opencv::WindowState::no_display)
      return;
    show_window_ = false;
    std::println(stderr, "Cannot open a window; see predictions.jpg");
  }

  void save_labels(const Path& image_path) const {
    std::vector<Path> paths = find_label_files(image_path);
    if (paths.empty()) {
      paths.push_back(get_label_path_candidates(image_path).front());
      create_parent_directory(paths[0]);
    } else if (!options_.overwrite_labels) {
      throw Error("{}: the label file already exists; add -overwrite_labels to replace it", paths[0].string());
    }
    write_file(paths[0], format_label_file(objects_));
  }

  const TestOptions& options_;
  LoadedModel model_;
  DetectOverrides overrides_;
  DetectOptions detect_options_;
  DrawStyle style_;
  std::vector<std::string> labels_;
  bool show_window_;
  std::optional<DetectionWriter> result_writer_;
  std::optional<OutputPathMapper> output_directory_;
  ProgressBar progress_bar_;
  Index processed_count_ = 0, failure_count_ = 0;
  Image pending_image_;                  // the last image, if it has not been drawn yet
  std::vector<DetectedObject> objects_;  // of the last image
};

std::vector<Path> read_stdin_paths() {
  std::vector<Path> paths;
  for (const std::string& line : read_lines(InputFile(stdin, "standard input")))
    if (!line.empty()) paths.push_back(parse_input_path(line));
  return paths;
}

int run_image_detection(TestOptions& options, ArgumentParser& parser, ArgumentList args) {
  options.model_args.add_arguments(parser);
  options.model_args.add_batch_option(parser);
  options.model_args.add_input_options(parser);
  options.detect_args.add_arguments(parser);
  parser.add_positional_list("images", options.input_arguments,
                             "Image files and directories (default: read paths from standard input, one per line)");
  parser.add_fraction_option("thresh", options.detect_options.score_threshold, "Confidence threshold");
  parser.add_flag("ext_output", options.ext_output, "Print box coordinates in pixels");
  parser.add_flag("dont_show", options.dont_show, "Do not open a window");
  parser.add_string_option("out", options.result_path, "Write the detections to this JSON or .csv file");
  parser.add_string_option("output_directory", options.output_directory,
                           "Draw every image in this directory, instead of the last one in predictions.jpg");
  parser.add_flag("save_labels", options.save_labels,
                  "Write each image's detections as its label file, if it has none");
  parser.add_flag("overwrite_labels", options.overwrite_labels, "Allow -save_labels to overwrite label files");
  options.draw_args.add_arguments(parser);
  if (!parser.parse(args)) return 0;

  // A terminal or a pipe may wait for each result, so it is read ahead only if the output paths need all inputs.
  const bool reads_stdin = options.input_arguments.empty();
  const bool is_interactive = reads_stdin && !os::is_regular_file(stdin) && options.output_directory.empty();
  std::vector<Path> inputs(std::from_range, options.input_arguments);
  if (reads_stdin && !is_interactive) inputs = read_stdin_paths();
  const std::vector<Path> image_paths = reads_stdin ? inputs : list_input_images(inputs, predictions_path);
  for (const Path& path : image_paths) register_input(path);
  options.model_args.max_image_count = static_cast<int>(std::max<std::size_t>(image_paths.size(), 1));
  ImageDetectionRunner runner(options, inputs, image_paths);
  try {
    if (is_interactive) {
      for_each_stdin_path([&](const Path& path) { runner.process_image(path, /*draw_immediately=*/true); });
    } else if (!reads_stdin && image_paths.size() == 1) {
      runner.process_image(image_paths.front(), /*draw_immediately=*/true);
    } else {
      runner.process_image_list(image_paths, /*with_prompts=*/reads_stdin);
    }
  } catch (const std::system_error&) {  // such as a closed standard output
    runner.commit_results();
    throw;
  }
  return runner.finish();
}

}  // namespace

int run_detector_test(ArgumentParser& parser, ArgumentList args) {
  TestOptions options{.model_args = {.can_omit_data = true}};
  return run_image_detection(options, parser, args);
}

int run_detect(ArgumentParser& parser, ArgumentList args) {
  // Darknet's `detect` has a default threshold of 0.24, unlike its `detector test`.
  TestOptions options{.model_args = {.has_data_argument = false}, .detect_options = {.score_threshold = .24F}};
  return run_image_detection(options, parser, args);
}

}  // namespace nightjar::cli
