#pragma once

#include "cli/demo_options.hpp"
#include "video/pipeline.hpp"

namespace nightjar::cli {

/// Opens one source and its sinks, and runs their pipeline, all on a thread of its own.
class DemoStream {
 public:
  /// `detectors`, `class_names` and `draw_options` must outlive this object.
  DemoStream(DemoOptions options, SourceSpec spec, std::vector<FrameDetector*> detectors,
             std::span<const std::string> class_names, const DrawOptions& draw_options);
  DemoStream(const DemoStream&) = delete;
  DemoStream& operator=(const DemoStream&) = delete;
  ~DemoStream() { stop(); }

  void stop();
  /// Calls stop() if the source has been open for the options' time limit.
  void enforce_time_limit();
  /// Returns whether the pipeline has ended.
  [[nodiscard]] bool wait_for_completion(std::chrono::milliseconds timeout) const;
  /// Waits for the end of the pipeline, and rethrows its exception.
  void join() { result_.get(); }

  [[nodiscard]] const std::string& get_source_label() const { return options_.source_label; }
  /// Waits up to `timeout` for a new frame, and returns the newest one, which is null before the first.
  const SharedFrame& wait_for_frame(std::chrono::milliseconds timeout);

 private:
  void run(const SourceSpec& spec, std::vector<FrameDetector*> detectors, const DrawOptions& draw_options);
  void print_status(std::string_view message) const;

  DemoOptions options_;
  std::span<const std::string> class_names_;
  BoundedQueue<SharedFrame> window_queue_{1, OverflowPolicy::drop_oldest};
  SharedFrame newest_frame_;
  std::stop_source stop_source_;
  std::atomic<bool> is_open_ = false;
  Stopwatch open_stopwatch_;  // written before is_open_ is set
  std::future<void> result_;
};

}  // namespace nightjar::cli
