#include <algorithm>
#include <cstdlib>
#include <list>
#include <ranges>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/demo_stream.hpp"
#include "cli/preview_arguments.hpp"
#include "image/opencv.hpp"

namespace nightjar::cli {
namespace {

using namespace std::chrono_literals;

std::vector<SourceSpec> parse_sources(const DemoOptions& options) {
  std::vector<SourceSpec> specs(std::from_range, options.source_names | std::views::transform(&SourceSpec::parse));
  if (specs.empty()) specs.push_back(SourceSpec::from_camera_index(std::max(options.camera_index, 0)));
  const video::CameraMode& camera = options.source_options.camera;
  if ((camera.w > 0 || camera.frame_rate > 0) &&
      std::ranges::any_of(specs, [](const SourceSpec& spec) { return spec.driver != video::Driver::camera; }))
    throw UsageError("-width, -height and -fps apply only to a camera; -size sets the network input size");
  return specs;
}

/// Shows the newest frame of `stream`. Returns false if no further window should be shown.
bool update_window(DemoStream& stream, std::list<DemoStream>& streams) {
  const SharedFrame& frame = stream.wait_for_frame(streams.size() == 1 ? 40ms : 0ms);
  if (!frame) return true;
  const opencv::WindowState state =
      opencv::show_image(stream.get_source_label().empty() ? "Demo" : stream.get_source_label(),
                         frame->annotated_image.get(), /*wait_for_key=*/false);
  if (state == opencv::WindowState::dismissed) std::ranges::for_each(streams, &DemoStream::stop);
  if (state == opencv::WindowState::no_display)
    print_info("No display is available, so no window is opened; use -web 8080 for a browser preview");
  return state == opencv::WindowState::open;
}

/// Runs until all streams have ended, and returns the exit status. It updates the windows, which GUI toolkits require
/// on the main thread, and stops the streams on a signal, at the time limit, or when the user closes a window. One of
/// several streams may fail without ending the others.
int run_ui_loop(std::list<DemoStream>& streams, bool show_windows) {
  const bool has_several_streams = streams.size() > 1;
  int exit_status = 0;
  while (!streams.empty()) {
    static_cast<void>(streams.front().wait_for_completion(show_windows ? 10ms : 50ms));
    if (was_interrupted_twice()) std::_Exit(signal_exit_base + get_stop_signal());
    for (DemoStream& stream : streams) {
      if (get_stop_signal() != 0) stream.stop();
      stream.enforce_time_limit();
      show_windows = show_windows && update_window(stream, streams);
    }
    streams.remove_if([&](DemoStream& stream) {
      if (!stream.wait_for_completion(0ms)) return false;
      try {
        stream.join();
      } catch (const Error& error) {
        if (!has_several_streams) throw;
        print_error(format_text("{}: {}", stream.get_source_label(), error.what()));
        exit_status = 1;
      }
      return true;
    });
  }
  return exit_status;
}

int run_demo(ArgumentParser& parser, ArgumentList args, Task task) {
  DemoOptions options{.model_args = {.task = task, .can_omit_data = task == Task::detection}};
  options.add_arguments(parser);
  if (!parser.parse(args)) return 0;
  options.validate();
  finalize_preview_options(options.preview);
  const std::vector<SourceSpec> specs = parse_sources(options);
  const auto source_count = static_cast<int>(specs.size());

  const bool allow_round_robin = source_count == 1 && specs[0].liveness == video::Liveness::recorded &&
                                 !options.source_options.repeat_first_frame &&
                                 options.processing.are_frames_independent();
  options.model_args.batch_size = 0;
  options.model_args.max_image_count = source_count;
  const LoadedModel model = load_model(options.model_args, allow_round_robin);
  if (options.processing.detect_options.mean_frames > 1 && model.network->get_graph().uses_tiles())
    throw UsageError("-avgframes cannot be combined with -tile, or with tile=1 in the cfg");
  const DetectOverrides overrides = options.detect_args.create_overrides(model.class_names);
  options.processing.detect_options = overrides.apply_to(options.processing.detect_options);
  // Warm-up: the GPU autotunes each batch size before the first frame is captured.
  for (int image_count = 1; image_count <= model.network->get_batch_size(); ++image_count)
    model.network->forward(image_count);
  const std::unique_ptr<FrameDetector> detector =
      source_count > 1 ? create_batching_detector(*model.network) : create_direct_detector(*model.network);
  const std::unique_ptr<FrameDetector> replica = model.replica ? create_direct_detector(*model.replica) : nullptr;
  std::vector detectors{detector.get()};
  if (replica) detectors.push_back(replica.get());
  DrawOptions draw_options{.draw_boxes = !options.dont_draw, .style = options.draw_args.create_style()};
  draw_options.labels = get_drawable_names(model.class_names, draw_options.style, print_warning);

  std::list<DemoStream> streams;
  for (int i = 0; i < source_count; ++i)
    streams.emplace_back(source_count > 1 ? options.create_source_options(i) : options, specs[i], detectors,
                         model.class_names, draw_options);
  return run_ui_loop(streams, !options.dont_show && !options.source_options.repeat_first_frame);
}

}  // namespace

int run_detector_demo(ArgumentParser& parser, ArgumentList args) { return run_demo(parser, args, Task::detection); }
int run_classifier_demo(ArgumentParser& parser, ArgumentList args) {
  return run_demo(parser, args, Task::classification);
}

}  // namespace nightjar::cli
