#include "cli/demo_stream.hpp"

#include <print>

#include "base/input_registry.hpp"
#include "base/plural.hpp"
#include "cli/console.hpp"
#include "video/file_sinks.hpp"
#include "video/http_sinks.hpp"

namespace nightjar::cli {
namespace {

/// Prints Darknet's per-frame log lines and, if `frame_count` is positive, a progress bar.
class ConsoleSink final : public FrameSink {
 public:
  ConsoleSink(std::span<const std::string> class_names, bool print_coordinates, Index frame_count)
      : class_names_(class_names), print_coordinates_(print_coordinates), frame_count_(frame_count) {}

  void write_frame(const SharedFrame& frame) override {
    progress_bar_.clear();
    std::print("Objects:{}\n\n{}\nFPS:{:.1f} \t AVG_FPS:{:.1f}\n",
               frame->source_label.empty() ? "" : " " + frame->source_label,
               format_objects(frame->objects, class_names_, print_coordinates_, frame->w, frame->h), frame->fps,
               frame->average_fps);
    if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
    if (frame_count_ > 0) progress_bar_.update(frame->id, std::max(frame_count_, frame->id));
  }

  void finish() override { progress_bar_.clear(); }

 private:
  std::span<const std::string> class_names_;
  bool print_coordinates_;
  Index frame_count_;
  ProgressBar progress_bar_;
};

class CallbackSink final : public FrameSink {
 public:
  explicit CallbackSink(std::function<void(const SharedFrame&)> callback) : callback_(std::move(callback)) {}
  void write_frame(const SharedFrame& frame) override { callback_(frame); }

 private:
  std::function<void(const SharedFrame&)> callback_;
};

/// Sinks that can fail to start (servers and connections) are opened before the sinks that overwrite files.
std::unique_ptr<FrameSink> open_sinks(const DemoOptions& options, const FrameSource& source, FrameProcessor& processor,
                                      std::span<const std::string> class_names,
                                      BoundedQueue<SharedFrame>& window_queue) {
  for (const std::string& path : {options.video_path, options.json_path, options.mot_path}) require_not_input(path);
  const bool is_live = source.get_info().is_live;
  const std::size_t queue_capacity = is_live ? 2 : 4;
  const OverflowPolicy video_overflow_policy = is_live ? OverflowPolicy::drop_oldest : OverflowPolicy::block;
  std::vector<std::unique_ptr<FrameSink>> sinks;
  if (options.preview.has_any_port())
    sinks.push_back(create_preview_sink(options.preview, source, processor, class_names, print_info));
  if (!options.post_host.empty()) sinks.push_back(create_http_post_sink(options.post_host, class_names, print_warning));
  sinks.push_back(std::make_unique<CallbackSink>(
      [&window_queue,
       has_encoder = !options.image_prefix.empty() || !options.video_path.empty()](const SharedFrame& frame) {
        if (has_encoder) frame->annotated_image.wait();  // draw on this thread, in parallel with the encoder threads
        window_queue.push(frame);
      }));
  if (!options.image_prefix.empty())
    sinks.push_back(
        create_async_sink(create_image_sequence_sink(options.image_prefix), queue_capacity, OverflowPolicy::block));
  if (!options.video_path.empty())
    sinks.push_back(
        create_async_sink(create_video_sink(options.video_path, source.get_info()), 4, video_overflow_policy));
  if (!options.json_path.empty()) sinks.push_back(create_json_sink(options.json_path, class_names));
  if (!options.mot_path.empty()) sinks.push_back(create_mot_sink(options.mot_path));
  sinks.push_back(std::make_unique<ConsoleSink>(class_names, options.ext_output,
                                                options.source_label.empty() ? source.get_info().frame_count : 0));
  return create_async_sink(create_composite_sink(std::move(sinks)), queue_capacity, OverflowPolicy::block);
}

std::string describe_source(const FrameSource::Info& info) {
  return format_text("Reading {}: {}x{}, {:.4g} FPS{}", info.name, info.w, info.h, info.frame_rate,
                     info.is_live           ? ", live"
                     : info.frame_count > 0 ? format_text(", {}{}", info.is_frame_count_exact ? "" : "about ",
                                                          format_count(info.frame_count, "frame"))
                                            : "");
}

std::string format_object_counts(const std::map<int, int>& counts, std::span<const std::string> class_names) {
  std::vector<std::string> entries;
  entries.reserve(counts.size());
  for (const auto& [class_id, count] : counts) entries.push_back(format_text("{} {}", class_names[class_id], count));
  return entries.empty() ? "Distinct objects: none" : format_text("Distinct objects: {:n:s}", entries);
}

}  // namespace

DemoStream::DemoStream(DemoOptions options, SourceSpec spec, std::vector<FrameDetector*> detectors,
                       std::span<const std::string> class_names, const DrawOptions& draw_options)
    : options_(std::move(options)),
      class_names_(class_names),
      result_(std::async(std::launch::async, &DemoStream::run, this, std::move(spec), std::move(detectors),
                         std::cref(draw_options))) {}

void DemoStream::stop() { stop_source_.request_stop(); }

void DemoStream::enforce_time_limit() {
  constexpr int benchmark_seconds = 10;
  const int limit_seconds = options_.time_limit_seconds == 0 && options_.source_options.repeat_first_frame
                                ? benchmark_seconds
                                : options_.time_limit_seconds;
  if (limit_seconds > 0 && is_open_ && open_stopwatch_.get_elapsed_seconds() >= limit_seconds) stop();
}

bool DemoStream::wait_for_completion(std::chrono::milliseconds timeout) const {
  return result_.wait_for(timeout) == std::future_status::ready;
}

const SharedFrame& DemoStream::wait_for_frame(std::chrono::milliseconds timeout) {
  return newest_frame_ = window_queue_.pop(timeout).value_or(newest_frame_);
}

void DemoStream::print_status(std::string_view message) const {
  print_info(format_text("{}{}{}", get_source_label(), get_source_label().empty() ? "" : ": ", message));
}

void DemoStream::run(const SourceSpec& spec, std::vector<FrameDetector*> detectors, const DrawOptions& draw_options) {
  SourceOptions source_options = options_.source_options;
  source_options.log_info = print_info;
  source_options.warn = print_warning;
  FrameSource source(spec, source_options);
  const std::stop_callback stop_callback(stop_source_.get_token(), [&] { source.stop(); });
  const FrameSource::Info& info = source.get_info();
  print_status(describe_source(info));
  const SignalDeferralGuard defer_signals;
  FrameProcessor processor(std::move(detectors), class_names_, options_.processing, info.frame_rate);
  const std::unique_ptr<FrameSink> sink = open_sinks(options_, source, processor, class_names_, window_queue_);
  open_stopwatch_ = {};
  is_open_ = true;
  const auto [frame_count, seconds] =
      run_pipeline(source, get_source_label(), processor, class_names_, draw_options, *sink);
  print_status(format_text(
      "{} in {:.2f} seconds, {:.1f} FPS{}", format_count(frame_count, "frame"), seconds,
      static_cast<double>(frame_count) / seconds,
      info.is_live ? format_text("; {} dropped", format_count(source.get_dropped_count(), "was", "were")) : ""));
  if (options_.processing.use_tracking)
    print_status(format_object_counts(processor.get_tracker().count_objects_by_class(), class_names_));
}

}  // namespace nightjar::cli
