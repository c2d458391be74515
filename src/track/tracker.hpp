#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "base/box.hpp"

namespace nightjar {

/// A detected object in one frame. `box` may be in any unit.
struct TrackerDetection {
  Box box;
  float score = 0;
  int class_id = 0;
};

struct Track {
  TrackerDetection detection;
  int id = 0;
  int detection_index = -1;  // into the detections of the latest update(), or -1 if the box is predicted
  int hit_count = 0;         // the number of frames with a matched detection
};

/// Multi-object tracker that assigns persistent IDs. A Kalman filter predicts each track's box, and the Hungarian
/// algorithm matches detections to tracks. A low-score detection can continue a track but cannot start one. A new
/// track is tentative, and gets its ID once enough detections confirm it.
class Tracker {
 public:
  /// A track without a matching detection is kept for `max_age` frames.
  explicit Tracker(int max_age = 30) : max_age_(max_age) {}

  /// The number of matched frames that confirm a track.
  void set_min_hit_count(int count) { min_hit_count_ = count; }

  /// Runs the Kalman prediction step of every track over `elapsed_frames` frames.
  void predict(int elapsed_frames = 1);
  /// Matches the current frame's detections to the tracks. Those above `score_threshold` are high-score detections.
  void update(std::span<const TrackerDetection> detections, float score_threshold);
  /// Deletes all tracks. IDs are not reused.
  void clear();

  /// Returns the confirmed tracks that the latest update() matched, sorted by ID. The class of each is the one with the
  /// highest sum of scores so far.
  [[nodiscard]] std::vector<Track> get_tracks() const;
  /// The number of confirmed tracks of each class, including the deleted ones.
  [[nodiscard]] std::map<int, int> count_objects_by_class() const;

 private:
  /// Constant-velocity Kalman filter for one box coordinate. The noise is proportional to `box_size`.
  struct KalmanFilter {
    float position = 0, velocity = 0;
    float position_variance = 0, covariance = 0, velocity_variance = 0;
    float innovation_bias = 0;  // exponential moving average of the innovation, in standard deviations

    void predict(float elapsed_frames, float box_size);
    void update(float measurement, float box_size);
    /// Returns the squared innovation divided by its variance.
    [[nodiscard]] float compute_squared_mahalanobis(float measurement, float box_size) const;
    /// The result is relative to an exact match with a prediction of zero variance, for which it is 0.
    [[nodiscard]] float compute_negative_log_likelihood(float measurement, float box_size) const;
  };

  struct TrackState {
    Track track;
    std::array<KalmanFilter, 4> filters;  // x, y, w, h
    int missed_update_count = 0, frames_since_match = 0;
    std::map<int, float> class_evidence;  // the sum of the scores of each class

    explicit TrackState(const TrackerDetection& detection);
    [[nodiscard]] bool is_confirmed() const { return track.id > 0; }
    [[nodiscard]] Box get_predicted_box() const;
    /// Returns the weight for the assignment problem, or 0 if gating rejects the pair.
    [[nodiscard]] float compute_association_score(const TrackerDetection& detection, bool is_high_score) const;
    void update(const TrackerDetection& detection);
  };

  void delete_lost_tracks();
  void confirm_tracks();

  int max_age_, min_hit_count_ = 3, last_id_ = 0;
  bool is_first_update_ = true;
  std::map<int, int> deleted_track_counts_;  // by class
  std::vector<TrackState> states_;
};

}  // namespace nightjar
