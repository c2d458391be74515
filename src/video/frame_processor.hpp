#pragma once

#include <atomic>

#include "track/tracker.hpp"
#include "video/frame_detector.hpp"
#include "video/frame_source.hpp"

namespace nightjar {

struct ProcessingOptions {
  DetectOptions detect_options;
  bool use_tracking = false;
  int detection_interval = 1;
  int top_k = 1;  // the number of classes that a classifier reports

  [[nodiscard]] bool are_frames_independent() const {
    return detection_interval == 1 && detect_options.mean_frames == 1;
  }
};

struct ProcessedFrame {
  CapturedFrame captured;
  Detections detections;
};

/// The inference stage of the pipeline. Runs the network on every detection_interval-th frame of a source, propagates
/// the boxes to the other frames by optical flow, and optionally tracks them.
class FrameProcessor {
 public:
  /// Several `detectors` process frames concurrently in round-robin order, which requires are_frames_independent().
  FrameProcessor(std::vector<FrameDetector*> detectors, std::span<const std::string> class_names,
                 const ProcessingOptions& options, double frame_rate);

  /// Returns nullopt at the end of the source.
  std::optional<ProcessedFrame> process_next_frame(FrameSource& source);

  [[nodiscard]] const Tracker& get_tracker() const { return tracker_; }

  /// May be modified from any thread.
  std::atomic<float> score_threshold;

 private:
  std::optional<ProcessedFrame> process_round_robin(FrameSource& source);
  std::optional<ProcessedFrame> process_sequentially(FrameSource& source);
  Detections run_network(FrameDetector& detector, const Image& image) const;
  Detections propagate_detections(const Image& flow_frame) const;
  /// Returns one candidate, with one score, for each active track.
  Detections update_tracker(const Detections& detections, int elapsed_frames);

  std::vector<FrameDetector*> detectors_;
  std::span<const std::string> class_names_;
  ProcessingOptions options_;
  FrameAverager frame_averager_;
  Tracker tracker_;
  int connection_index_ = 0, frames_until_detection_ = 0;
  Index last_frame_number_ = 0;
  Detections last_detections_;
  Image last_flow_frame_;
  std::size_t submitted_count_ = 0;
  std::deque<std::future<ProcessedFrame>> pending_frames_;
};

}  // namespace nightjar
