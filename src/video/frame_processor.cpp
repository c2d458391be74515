#include "video/frame_processor.hpp"

#include <algorithm>
#include <ranges>

#include "detect/detected_objects.hpp"
#include "track/optical_flow.hpp"

namespace nightjar {
namespace {

/// Detections with a score above low_score_ratio x score_threshold may continue a track.
constexpr float low_score_ratio = .4F;
/// An unmatched track is kept for one second of frames, and for at least this many frames.
constexpr int min_tracker_max_age = 30;

/// Returns a copy of `detections` with each box replaced by get_box(candidate_index). Omits the candidates that have
/// no score, and those for which get_box() returns nullopt.
template <class GetBox>
Detections replace_boxes(const Detections& detections, const GetBox& get_box) {
  Detections result;
  for (const auto scores : detections.scores | std::views::chunk_by([](ClassScore a, ClassScore b) {
                             return a.candidate_index == b.candidate_index;
                           })) {
    const std::optional<Box> box = get_box(scores.front().candidate_index);
    if (!box) continue;
    for (const ClassScore& score : scores)
      result.scores.push_back({.candidate_index = static_cast<int>(result.candidates.size()),
                               .class_id = score.class_id,
                               .value = score.value});
    result.candidates.push_back({.box = *box});
  }
  return result;
}

}  // namespace

FrameProcessor::FrameProcessor(std::vector<FrameDetector*> detectors, std::span<const std::string> class_names,
                               const ProcessingOptions& options, double frame_rate)
    : score_threshold(options.detect_options.score_threshold),
      detectors_(std::move(detectors)),
      class_names_(class_names),
      options_(options),
      tracker_(std::max(min_tracker_max_age, static_cast<int>(frame_rate))) {
  if (options.detect_options.mean_frames > 1) options_.detect_options.frame_averager = &frame_averager_;
}

std::optional<ProcessedFrame> FrameProcessor::process_next_frame(FrameSource& source) {
  std::optional<ProcessedFrame> processed =
      detectors_.size() > 1 ? process_round_robin(source) : process_sequentially(source);
  if (!processed) return std::nullopt;
  auto& [captured, detections] = *processed;
  const auto elapsed_frames =
      static_cast<int>(captured.frame_number - std::exchange(last_frame_number_, captured.frame_number));
  if (options_.use_tracking) detections = update_tracker(detections, elapsed_frames);
  // The next frame propagates these boxes. The copy omits the candidates that have no score.
  if (frames_until_detection_ > 0)
    last_detections_ =
        replace_boxes(detections, [&](int candidate_index) { return detections.candidates[candidate_index].box; });
  return processed;
}

std::optional<ProcessedFrame> FrameProcessor::process_round_robin(FrameSource& source) {
  while (pending_frames_.size() < detectors_.size()) {
    std::optional<CapturedFrame> captured = source.read_frame();
    if (!captured) break;
    pending_frames_.push_back(
        std::async(std::launch::async, [this, detector = detectors_[submitted_count_++ % detectors_.size()],
                                        processed = ProcessedFrame{.captured = std::move(*captured)}] mutable {
          processed.detections = run_network(*detector, processed.captured.image);
          return std::move(processed);
        }));
  }
  if (pending_frames_.empty()) return std::nullopt;
  std::future<ProcessedFrame> oldest = std::move(pending_frames_.front());
  pending_frames_.pop_front();
  return oldest.get();
}

std::optional<ProcessedFrame> FrameProcessor::process_sequentially(FrameSource& source) {
  std::optional<CapturedFrame> captured = source.read_frame();
  if (!captured) return std::nullopt;
  // After a reconnection, the state from earlier frames is stale.
  if (std::exchange(connection_index_, captured->connection_index) != captured->connection_index) {
    tracker_.clear();
    frame_averager_ = {};
    frames_until_detection_ = 0;
  }
  const bool should_propagate = frames_until_detection_-- > 0;
  if (!should_propagate) frames_until_detection_ = options_.detection_interval - 1;
  Detections detections = should_propagate ? Detections() : run_network(*detectors_[0], captured->image);
  if (options_.detection_interval > 1 && !(should_propagate ? last_detections_ : detections).scores.empty()) {
    Image flow_frame = make_flow_frame(captured->image.get_view());
    if (should_propagate) detections = propagate_detections(flow_frame);
    last_flow_frame_ = std::move(flow_frame);
  }
  return ProcessedFrame{.captured = std::move(*captured), .detections = std::move(detections)};
}

Detections FrameProcessor::run_network(FrameDetector& detector, const Image& image) const {
  DetectOptions detect_options = options_.detect_options;
  detect_options.score_threshold = score_threshold * (options_.use_tracking ? low_score_ratio : 1);
  return detector.detect_frame(image, detect_options, options_.top_k);
}

Detections FrameProcessor::propagate_detections(const Image& flow_frame) const {
  const std::vector boxes(std::from_range, last_detections_.candidates | std::views::transform(&Candidate::box));
  const std::vector<std::optional<Box>> propagated_boxes = propagate_boxes(last_flow_frame_, flow_frame, boxes);
  return replace_boxes(last_detections_, [&](int candidate_index) { return propagated_boxes[candidate_index]; });
}

Detections FrameProcessor::update_tracker(const Detections& detections, int elapsed_frames) {
  std::vector<TrackerDetection> tracker_detections;
  for (const DetectedObject& object : to_detected_objects(detections, class_names_))
    tracker_detections.push_back(
        {.box = object.box, .score = object.scores[0].value, .class_id = object.scores[0].class_id});
  tracker_.predict(elapsed_frames);
  tracker_.update(tracker_detections, score_threshold);
  Detections result;
  for (const Track& track : tracker_.get_tracks()) {
    result.scores.push_back({.candidate_index = static_cast<int>(result.candidates.size()),
                             .class_id = track.detection.class_id,
                             .value = track.detection.score});
    result.candidates.push_back({.box = track.detection.box, .track_id = track.id});
  }
  return result;
}

}  // namespace nightjar
