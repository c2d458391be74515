#include "track/tracker.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "track/assignment.hpp"

namespace nightjar {
namespace {

// Standard deviations of the Kalman filter, as fractions of the box width or height: measurement noise, process noise
// per frame, and the initial velocity of a new track's center and size.
constexpr float measurement_std = .05F, position_process_std = .01F, velocity_process_std = .0025F,
                initial_center_velocity_std = .3F, initial_size_velocity_std = .03F;

// The minimum IoU between a detection and the predicted box. Detectors alternate between similar classes, so a
// detection of another class may continue a track, at a higher IoU.
constexpr float high_score_min_iou = .2F, low_score_min_iou = .4F, class_mismatch_extra_iou = .15F;
/// The log-odds that an exact match belongs to the track and not to a new object, and the penalties subtracted from it
/// for a low-score detection and for a class mismatch.
constexpr float exact_match_log_odds = 14, low_score_penalty = 2, class_mismatch_penalty = 2;
/// A detection is a duplicate if its IoU with a higher-scoring detection of another class exceeds this threshold.
constexpr float high_score_duplicate_iou = .7F, low_score_duplicate_iou = .5F;
/// Gate on the squared Mahalanobis distance: the 99% quantile of chi-squared with 4 degrees of freedom.
constexpr float mahalanobis_gate = 13.3F;
/// No track is deleted before it has missed this many consecutive updates. A tentative track may be a false
/// positive, and is deleted then regardless of max_age.
constexpr int min_missed_updates = 3;
/// A detection with this score is rarely a false positive, so it confirms its track at once.
constexpr float confirming_score = .7F;

float square(float value) { return value * value; }
std::array<float, 4> to_coordinates(const Box& box) { return {box.x, box.y, box.w, box.h}; }
float get_box_size(const Box& box, std::size_t coordinate_index) { return coordinate_index % 2 == 0 ? box.w : box.h; }

/// Returns indices into `detections` by descending score, without cross-class duplicates and degenerate boxes.
std::vector<int> select_distinct_detections(std::span<const TrackerDetection> detections, float score_threshold) {
  std::vector sorted_indices(std::from_range, std::views::iota(0, static_cast<int>(detections.size())));
  std::ranges::stable_sort(sorted_indices, std::ranges::greater{}, [&](int i) { return detections[i].score; });
  std::vector<int> kept_indices;
  for (const int i : sorted_indices) {
    const auto& [box, score, class_id] = detections[i];
    const auto is_duplicate_of = [&](int kept_index) {
      return detections[kept_index].class_id != class_id &&
             compute_iou(detections[kept_index].box, box) >
                 (score > score_threshold ? high_score_duplicate_iou : low_score_duplicate_iou);
    };
    // isnormal() rejects NaN, and extreme sizes whose variances could overflow or underflow.
    if (box.w > 0 && box.h > 0 && std::isnormal(square(box.w * box.h)) &&
        std::ranges::none_of(kept_indices, is_duplicate_of))
      kept_indices.push_back(i);
  }
  return kept_indices;
}

}  // namespace

void Tracker::KalmanFilter::predict(float elapsed_frames, float box_size) {
  const float velocity_noise = square(velocity_process_std * box_size) * elapsed_frames;
  position += velocity * elapsed_frames;
  position_variance += elapsed_frames * (2 * covariance + elapsed_frames * (velocity_variance + velocity_noise / 3) +
                                         square(position_process_std * box_size));
  covariance += elapsed_frames * (velocity_variance + velocity_noise / 2);
  velocity_variance += velocity_noise;
}

float Tracker::KalmanFilter::compute_squared_mahalanobis(float measurement, float box_size) const {
  return square(measurement - position) / (position_variance + square(measurement_std * box_size));
}

// Uses Student's t-distribution, whose heavy tails tolerate occasional outliers in the detector's boxes.
float Tracker::KalmanFilter::compute_negative_log_likelihood(float measurement, float box_size) const {
  constexpr float degrees_of_freedom = 6;
  return (std::log1p(position_variance / square(measurement_std * box_size)) +
          (degrees_of_freedom + 1) *
              std::log1p(compute_squared_mahalanobis(measurement, box_size) / degrees_of_freedom)) /
         2;
}

void Tracker::KalmanFilter::update(float measurement, float box_size) {
  constexpr float bias_update_rate = .4F;
  // Innovations with a consistent sign indicate acceleration and not noise, so they inflate the covariance, which
  // increases the Kalman gain.
  innovation_bias +=
      (std::copysign(std::sqrt(std::min(compute_squared_mahalanobis(measurement, box_size), mahalanobis_gate)),
                     measurement - position) -
       innovation_bias) *
      bias_update_rate;
  for (float* element : {&position_variance, &covariance, &velocity_variance})
    *element *= std::max(square(innovation_bias), 1.F);
  const float innovation_variance = position_variance + square(measurement_std * box_size);
  const float position_gain = position_variance / innovation_variance;
  const float velocity_gain = covariance / innovation_variance;
  velocity += velocity_gain * (measurement - position);
  position += position_gain * (measurement - position);
  velocity_variance = std::max(velocity_variance - velocity_gain * covariance, 0.F);
  covariance *= 1 - position_gain;
  position_variance *= 1 - position_gain;
}

Tracker::TrackState::TrackState(const TrackerDetection& detection)
    : track{.detection = detection, .hit_count = 1}, class_evidence{{detection.class_id, detection.score}} {
  for (std::size_t i = 0; i < filters.size(); ++i)
    filters[i] = {.position = to_coordinates(detection.box)[i],
                  .position_variance = square(measurement_std * get_box_size(detection.box, i)),
                  .velocity_variance = square((i < 2 ? initial_center_velocity_std : initial_size_velocity_std) *
                                              get_box_size(detection.box, i))};
}

// The size is at least half the last detected size, since a constant velocity would eventually make it negative.
Box Tracker::TrackState::get_predicted_box() const {
  const Box& last_box = track.detection.box;
  return {.x = filters[0].position,
          .y = filters[1].position,
          .w = std::max(filters[2].position, last_box.w / 2),
          .h = std::max(filters[3].position, last_box.h / 2)};
}

float Tracker::TrackState::compute_association_score(const TrackerDetection& detection, bool is_high_score) const {
  const auto sum_over_filters = [&](auto metric) {
    float sum = 0;
    for (std::size_t i = 0; i < filters.size(); ++i)
      sum += (filters[i].*metric)(to_coordinates(detection.box)[i], get_box_size(track.detection.box, i));
    return sum;
  };
  const bool is_same_class = detection.class_id == track.detection.class_id;
  const float box_iou = compute_iou(get_predicted_box(), detection.box);
  // A high-score detection of the same class may pass the Mahalanobis gate instead of the IoU test: an object that
  // moves fast relative to its size, or was occluded for long, need not overlap its predicted box.
  if (box_iou <
          (is_high_score ? high_score_min_iou : low_score_min_iou) + (is_same_class ? 0 : class_mismatch_extra_iou) &&
      (!is_high_score || !is_same_class ||
       sum_over_filters(&KalmanFilter::compute_squared_mahalanobis) >= mahalanobis_gate))
    return 0;
  const float log_odds = exact_match_log_odds - sum_over_filters(&KalmanFilter::compute_negative_log_likelihood) -
                         (is_high_score ? 0 : low_score_penalty) - (is_same_class ? 0 : class_mismatch_penalty);
  return std::max(log_odds, 0.F) + box_iou;  // the IoU ranks the pairs whose log-odds are clamped
}

void Tracker::TrackState::update(const TrackerDetection& detection) {
  for (std::size_t i = 0; i < filters.size(); ++i)
    filters[i].update(to_coordinates(detection.box)[i], get_box_size(detection.box, i));
  class_evidence[detection.class_id] += detection.score;
  track.detection = detection;
  track.detection.class_id =
      std::ranges::max_element(class_evidence, {}, [](const auto& entry) { return entry.second; })->first;
  ++track.hit_count;
  frames_since_match = 0;
}

void Tracker::predict(int elapsed_frames) {
  for (TrackState& state : states_) {
    // A box shrinks as occlusion begins, so do not extrapolate the size of an unmatched track.
    if (state.missed_update_count > 0) state.filters[2].velocity = state.filters[3].velocity = 0;
    for (std::size_t i = 0; i < state.filters.size(); ++i)
      state.filters[i].predict(static_cast<float>(elapsed_frames), get_box_size(state.track.detection.box, i));
    state.frames_since_match += elapsed_frames;
    state.track.detection_index = -1;
  }
}

void Tracker::update(std::span<const TrackerDetection> detections, float score_threshold) {
  const std::vector<int> distinct_indices = select_distinct_detections(detections, score_threshold);
  std::vector<std::vector<AssignmentEdge>> row_edges(states_.size());
  for (auto&& [state, edges] : std::views::zip(states_, row_edges)) {
    const Box predicted_box = state.get_predicted_box();
    // Early rejection: beyond this distance, a detection fails both the IoU test and the Mahalanobis gate.
    const float max_x_distance = predicted_box.w + std::sqrt(mahalanobis_gate * state.filters[0].position_variance);
    for (const int i : distinct_indices) {
      const TrackerDetection& detection = detections[i];
      if (std::abs(detection.box.x - predicted_box.x) > max_x_distance + detection.box.w / 2) continue;
      if (const float association_score = state.compute_association_score(detection, detection.score > score_threshold);
          association_score > 0)
        edges.push_back({.column = i, .weight = association_score});
    }
  }
  std::vector<char> is_matched(detections.size());
  for (auto&& [state, i] :
       std::views::zip(states_, solve_max_weight_assignment(row_edges, static_cast<int>(detections.size())))) {
    state.track.detection_index = i;
    if (i == unassigned) continue;
    state.update(detections[i]);
    is_matched[i] = 1;
  }

  for (TrackState& state : states_)
    state.missed_update_count = state.track.detection_index >= 0 ? 0 : state.missed_update_count + 1;
  delete_lost_tracks();
  for (const int i : distinct_indices)
    if (is_matched[i] == 0 && detections[i].score > score_threshold)
      states_.emplace_back(detections[i]).track.detection_index = i;
  confirm_tracks();
}

void Tracker::delete_lost_tracks() {
  std::erase_if(states_, [&](const TrackState& state) {
    const bool is_lost = state.missed_update_count >= min_missed_updates &&
                         (!state.is_confirmed() || state.frames_since_match > max_age_);
    if (is_lost && state.is_confirmed()) ++deleted_track_counts_[state.track.detection.class_id];
    return is_lost;
  });
}

void Tracker::confirm_tracks() {
  // The objects of the first frame did not enter the scene, so they are not delayed.
  const bool is_first_update = std::exchange(is_first_update_, false);
  for (TrackState& state : states_)
    if (!state.is_confirmed() &&
        (is_first_update || state.track.hit_count >= min_hit_count_ || state.track.detection.score >= confirming_score))
      state.track.id = ++last_id_;
}

std::vector<Track> Tracker::get_tracks() const {
  std::vector<Track> active_tracks;
  for (const TrackState& state : states_) {
    if (state.missed_update_count > 0 || !state.is_confirmed()) continue;
    active_tracks.push_back(state.track);
    if (state.track.detection_index < 0) active_tracks.back().detection.box = state.get_predicted_box();
  }
  std::ranges::sort(active_tracks, {}, &Track::id);
  return active_tracks;
}

std::map<int, int> Tracker::count_objects_by_class() const {
  std::map<int, int> counts = deleted_track_counts_;
  for (const TrackState& state : states_)
    if (state.is_confirmed()) ++counts[state.track.detection.class_id];
  return counts;
}

void Tracker::clear() {
  deleted_track_counts_ = count_objects_by_class();
  states_.clear();
}

}  // namespace nightjar
