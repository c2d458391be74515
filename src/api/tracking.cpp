// Native C API: object tracking and box propagation by optical flow.

#include <cmath>
#include <mutex>

#include "api/boundary.hpp"
#include "api/input_image.hpp"
#include "track/optical_flow.hpp"
#include "track/tracker.hpp"

using namespace nightjar;
using namespace nightjar::api;

struct nightjar_tracker {
  float threshold;
  Tracker tracker;
  std::mutex mutex;
};

namespace {

constexpr int max_box_count = 20'000;

/// Converts to center format, and divides the coordinates by w and h.
Box to_center_box(const nightjar_box& box, float w = 1, float h = 1) {
  return {.x = (box.left + box.width / 2) / w,
          .y = (box.top + box.height / 2) / h,
          .w = box.width / w,
          .h = box.height / h};
}

void set_box_coordinates(nightjar_box& box, const Box& center_box, float w = 1, float h = 1) {
  box.left = center_box.get_left() * w;
  box.top = center_box.get_top() * h;
  box.width = center_box.w * w;
  box.height = center_box.h * h;
}

std::span<nightjar_box> validate_boxes(const nightjar_result& result) {
  if (result.count < 0 || result.count > max_box_count)
    throw Error("the box count must be from 0 to {}, not {}", max_box_count, result.count);
  const std::span boxes(result.count > 0 ? require_non_null(result.boxes, "boxes") : nullptr, result.count);
  for (const nightjar_box& box : boxes)
    if (!std::isfinite(box.left + box.top + box.width + box.height + box.score))
      throw Error("box {} has a non-finite value", &box - boxes.data());
  return boxes;
}

}  // namespace

nightjar_tracker* nightjar_open_tracker(float threshold, int max_age) {
  return run_guarded([&] {
    if (std::isnan(threshold) || threshold < 0 || threshold > 1)
      throw Error("threshold must be from 0 to 1, not {}", threshold);
    if (max_age < 0) throw Error("max_age (patience in Python) must not be negative, but is {}", max_age);
    return new nightjar_tracker{.threshold = threshold, .tracker = Tracker(max_age)};
  });
}

int nightjar_set_min_frames(nightjar_tracker* tracker, int min_frames) {
  return run_guarded([&] {
    if (min_frames < 1) throw Error("min_frames must be at least 1, not {}", min_frames);
    const std::scoped_lock lock(require_non_null(tracker, "tracker")->mutex);
    tracker->tracker.set_min_hit_count(min_frames);
    return 1;
  });
}

void nightjar_close_tracker(nightjar_tracker* tracker) {
  run_guarded([&] { delete tracker; });
}

nightjar_track* nightjar_follow(nightjar_tracker* tracker, const nightjar_result* detections, int* track_count) {
  return run_guarded([&] {
    *require_non_null(track_count, "track_count") = 0;
    std::vector<TrackerDetection> measurements;
    for (const nightjar_box& box : detections ? validate_boxes(*detections) : std::span<nightjar_box>())
      measurements.push_back({.box = to_center_box(box), .score = box.score, .class_id = box.class_id});
    const std::scoped_lock lock(require_non_null(tracker, "tracker")->mutex);
    tracker->tracker.predict();
    if (detections) tracker->tracker.update(measurements, tracker->threshold);
    const std::vector<Track> tracks = tracker->tracker.get_tracks();
    auto* output_tracks = allocate_for_caller<nightjar_track>(tracks.size());
    for (const auto& [object, id, detection_index, hit_count] : tracks) {
      nightjar_track& track = output_tracks[(*track_count)++];
      track = {.box = {.score = object.score, .class_id = object.class_id},
               .id = id,
               .index = detection_index,
               .frames = hit_count};
      set_box_coordinates(track.box, object.box);
      if (detections) track.box = detections->boxes[detection_index];
      track.box.class_id = object.class_id;
    }
    return output_tracks;
  });
}

void nightjar_free_tracks(nightjar_track* tracks) { std::free(tracks); }

int nightjar_carry(const nightjar_image* previous_frame, const nightjar_image* current_frame, nightjar_result* result) {
  return run_guarded([&] {
    const std::span<nightjar_box> boxes = validate_boxes(*require_non_null(result, "result"));
    const MaybeOwnedImage previous_input = load_input_image(*require_non_null(previous_frame, "previous_frame"), 3);
    const MaybeOwnedImage current_input = load_input_image(*require_non_null(current_frame, "current_frame"), 3);
    const ImageView& previous_view = previous_input.get_view();
    if (const ImageView& current_view = current_input.get_view();
        previous_view.w != current_view.w || previous_view.h != current_view.h)
      throw Error("the frames must have the same size, but are {}x{} and {}x{}", previous_view.w, previous_view.h,
                  current_view.w, current_view.h);
    const auto w = static_cast<float>(previous_view.w);
    const auto h = static_cast<float>(previous_view.h);
    std::vector<Box> previous_boxes(boxes.size());
    for (std::size_t i = 0; i < boxes.size(); ++i) previous_boxes[i] = to_center_box(boxes[i], w, h);
    const auto propagated_boxes =
        propagate_boxes(make_flow_frame(previous_view), make_flow_frame(current_input.get_view()), previous_boxes);
    for (std::size_t i = 0; i < boxes.size(); ++i)
      if (const std::optional<Box>& propagated_box = propagated_boxes[i]) {
        set_box_coordinates(boxes[i], *propagated_box, w, h);
      } else {
        boxes[i].score = 0;
      }
    return 1;
  });
}
