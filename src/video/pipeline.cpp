#include "video/pipeline.hpp"

#include <utility>

#include "base/system.hpp"

namespace nightjar {
namespace {

/// Freed heap memory is returned to the OS at this interval. Any thread may draw an annotated image, so otherwise every
/// thread's malloc arena would eventually retain freed image buffers.
constexpr int memory_release_interval_frames = 500;

/// Runs every action even if an earlier one throws, and stores the first exception.
class ExceptionCollector {
 public:
  void run(const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      if (!first_exception_) first_exception_ = std::current_exception();
    }
  }

  void rethrow_first() const {
    if (first_exception_) std::rethrow_exception(first_exception_);
  }

 private:
  std::exception_ptr first_exception_;
};

class CompositeSink final : public FrameSink {
 public:
  explicit CompositeSink(std::vector<std::unique_ptr<FrameSink>> sinks) : sinks_(std::move(sinks)) {}

  void write_frame(const SharedFrame& frame) override {
    for (const auto& sink : sinks_) sink->write_frame(frame);
  }

  void finish() override {
    ExceptionCollector exceptions;
    for (const auto& sink : sinks_) exceptions.run([&] { sink->finish(); });
    exceptions.rethrow_first();
  }

 private:
  std::vector<std::unique_ptr<FrameSink>> sinks_;
};

class AsyncSink final : public FrameSink {
 public:
  AsyncSink(std::unique_ptr<FrameSink> sink, std::size_t capacity, OverflowPolicy overflow_policy)
      : sink_(std::move(sink)),
        queue_(capacity, overflow_policy),
        worker_(std::async(std::launch::async, [this] { run_write_loop(); })) {}
  AsyncSink(const AsyncSink&) = delete;
  AsyncSink& operator=(const AsyncSink&) = delete;
  ~AsyncSink() override { queue_.close(); }

  void write_frame(const SharedFrame& frame) override {
    if (!queue_.push(frame)) worker_.get();  // the worker has closed the queue: rethrow its exception
  }

  void finish() override {
    queue_.close();
    worker_.get();
  }

 private:
  void run_write_loop() {
    ExceptionCollector exceptions;
    exceptions.run([&] {
      while (const auto frame = queue_.pop()) sink_->write_frame(*frame);
    });
    queue_.close();
    exceptions.run([&] { sink_->finish(); });
    exceptions.rethrow_first();
  }

  std::unique_ptr<FrameSink> sink_;
  BoundedQueue<SharedFrame> queue_;
  std::shared_future<void> worker_;
};

/// Frames per second, exponentially weighted with a time constant of 1 s.
class FpsMeter {
 public:
  double add_frame() {
    const double interval_seconds = std::exchange(since_last_frame_, {}).get_elapsed_seconds();
    const double decay = std::exp(-interval_seconds);
    weighted_frames_ = decay * weighted_frames_ + 1;
    weighted_seconds_ = decay * weighted_seconds_ + interval_seconds;
    return weighted_frames_ / weighted_seconds_;
  }

 private:
  Stopwatch since_last_frame_;
  double weighted_frames_ = 0, weighted_seconds_ = 0;
};

}  // namespace

std::unique_ptr<FrameSink> create_composite_sink(std::vector<std::unique_ptr<FrameSink>> sinks) {
  return std::make_unique<CompositeSink>(std::move(sinks));
}

std::unique_ptr<FrameSink> create_async_sink(std::unique_ptr<FrameSink> sink, std::size_t capacity,
                                             OverflowPolicy overflow_policy) {
  return std::make_unique<AsyncSink>(std::move(sink), capacity, overflow_policy);
}

PipelineStats run_pipeline(FrameSource& source, const std::string& source_label, FrameProcessor& processor,
                           std::span<const std::string> class_names, const DrawOptions& draw_options, FrameSink& sink) {
  const Stopwatch stopwatch;
  FpsMeter fps_meter;
  Index frame_count = 0;
  Index frame_number_offset = 0;
  ExceptionCollector exceptions;
  exceptions.run([&] {
    while (std::optional<ProcessedFrame> processed = processor.process_next_frame(source)) {
      auto& [captured, detections] = *processed;
      if (frame_count++ == 0) frame_number_offset = captured.frame_number - 1;
      Frame frame{.id = captured.frame_number - frame_number_offset,
                  .w = captured.image.w,
                  .h = captured.image.h,
                  .source_label = source_label,
                  .timestamp_seconds = captured.timestamp_seconds,
                  .since_capture = captured.since_capture,
                  .detections = std::move(detections)};
      frame.objects = to_detected_objects(frame.detections, class_names);
      frame.fps = fps_meter.add_frame();
      frame.average_fps = static_cast<double>(frame_count) / stopwatch.get_elapsed_seconds();
      frame.annotated_image = std::async(
          std::launch::deferred, draw_annotations, std::move(captured.image),
          draw_options.draw_boxes ? make_annotations(frame.objects, draw_options.labels) : std::vector<Annotation>(),
          draw_options.style);
      sink.write_frame(std::make_shared<const Frame>(std::move(frame)));
      if (frame_count % memory_release_interval_frames == 0) os::release_freed_memory();
    }
    source.rethrow_capture_error();
  });
  source.stop();
  exceptions.run([&] { sink.finish(); });
  exceptions.rethrow_first();
  return {.frame_count = frame_count, .seconds = stopwatch.get_elapsed_seconds()};
}

}  // namespace nightjar
