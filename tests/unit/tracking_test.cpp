#include <gtest/gtest.h>
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // RapidCheck uses std::aligned_storage
#include <rapidcheck/gtest.h>
#pragma GCC diagnostic pop

#include <ranges>
#include <set>

#include "base/random.hpp"
#include "support.hpp"
#include "track/assignment.hpp"
#include "track/tracker.hpp"
#include "video/source_spec.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

double compute_max_gain_brute_force(std::span<const std::vector<AssignmentEdge>> rows, unsigned used_column_mask = 0) {
  if (rows.empty()) return 0;
  double max_gain = compute_max_gain_brute_force(rows.subspan(1), used_column_mask);
  for (const auto& [column, gain] : rows[0])
    if ((used_column_mask >> column & 1) == 0)
      max_gain =
          std::max(max_gain, gain + compute_max_gain_brute_force(rows.subspan(1), used_column_mask | 1U << column));
  return max_gain;
}

RC_GTEST_PROP(Assignment, MatchesBruteForce, (std::uint64_t seed)) {
  Random random(seed);
  const int column_count = random.sample_index(8);
  std::vector<std::vector<AssignmentEdge>> rows(random.sample_index(8));
  for (auto& row : rows)
    for (int column = 0; column < column_count; ++column)
      if (random.sample_index(3) > 0) row.push_back({.column = column, .weight = 1. + random.sample_index(9)});
  double total_gain = 0;
  std::set<int> used_columns;
  for (const auto& [row, column] : std::views::zip(rows, solve_max_weight_assignment(rows, column_count))) {
    if (column == unassigned) continue;
    const auto entry = std::ranges::find(row, column, &AssignmentEdge::column);
    RC_ASSERT(entry != row.end() && used_columns.insert(column).second);
    total_gain += entry->weight;
  }
  RC_ASSERT(total_gain == compute_max_gain_brute_force(rows));
}

TrackerDetection make_detection(int x, float score = .9F, int class_id = 0) {
  return {.box = {.x = static_cast<float>(x), .y = 50, .w = 40, .h = 40}, .score = score, .class_id = class_id};
}

/// Returns the track ID of each detection, or 0 if it has no track.
std::vector<int> update_and_get_ids(Tracker& tracker, const std::vector<TrackerDetection>& detections,
                                    int elapsed_frames = 1) {
  tracker.predict(elapsed_frames);
  tracker.update(detections, .25F);
  std::vector<int> track_ids(detections.size());
  for (const Track& track : tracker.get_tracks()) track_ids.at(track.detection_index) = track.id;
  return track_ids;
}

TEST(Tracker, LowScoreDetectionContinuesButDoesNotStartATrack) {
  Tracker tracker;
  EXPECT_THAT(update_and_get_ids(tracker, {make_detection(0), make_detection(200, .2F)}), ElementsAre(1, 0));
  EXPECT_THAT(update_and_get_ids(tracker, {make_detection(200, .2F), make_detection(3, .2F)}), ElementsAre(0, 1));
}

TEST(Tracker, ObjectsThatCrossWhileOccludedKeepTheirIds) {
  Tracker tracker;
  for (int frame = 0; frame < 40; ++frame)
    if (frame >= 15 && frame < 25) {
      EXPECT_THAT(update_and_get_ids(tracker, {}), IsEmpty());
    } else {
      EXPECT_THAT(update_and_get_ids(tracker, {make_detection(8 * frame), make_detection(320 - 8 * frame)}),
                  ElementsAre(1, 2))
          << frame;
    }
}

TEST(Tracker, DroppedFramesAdvanceTheMotionModel) {
  Tracker tracker;
  int frame = 0;
  for (const int elapsed_frames : {1, 1, 1, 1, 9, 2, 12, 1}) {
    frame += elapsed_frames;
    EXPECT_THAT(update_and_get_ids(tracker, {make_detection(15 * frame)}, elapsed_frames), ElementsAre(1)) << frame;
  }
  tracker.predict(2);
  EXPECT_NEAR(tracker.get_tracks().at(0).detection.box.x, 15 * (frame + 2), 1);
}

TEST(Tracker, TracksAnOscillatingObject) {
  Tracker tracker;
  for (int frame = 0; frame < 200; ++frame)
    ASSERT_THAT(
        update_and_get_ids(tracker, {make_detection(static_cast<int>(80 * std::sin(std::max(frame - 40, 0) / 6.)))}),
        ElementsAre(1))
        << frame;
}

TEST(Tracker, OneObjectDetectedAsTwoClassesHasOneTrack) {
  Tracker tracker;
  EXPECT_THAT(update_and_get_ids(tracker, {make_detection(0, .5F, 7), make_detection(1, .6F, 2)}), ElementsAre(0, 1));
  EXPECT_THAT(update_and_get_ids(tracker, {make_detection(2, .5F, 7)}), ElementsAre(1));
}

TEST(Tracker, AWeakTrackIsReportedFromItsThirdFrameAndABlipNever) {
  Tracker tracker;
  update_and_get_ids(tracker, {});
  for (int frame = 0; frame < 2; ++frame)
    EXPECT_THAT(update_and_get_ids(tracker, {make_detection(200, .5F), make_detection(0, .5F)}), ElementsAre(0, 0));
  EXPECT_THAT(update_and_get_ids(tracker, {make_detection(0, .5F), make_detection(400)}), ElementsAre(1, 2));
  EXPECT_THAT(tracker.count_objects_by_class(), ElementsAre(testing::Pair(0, 2)));
  tracker.set_min_hit_count(1);
  EXPECT_THAT(update_and_get_ids(tracker, {make_detection(600, .5F)}), testing::Each(testing::Gt(2)));
}

TEST(Tracker, TheClassHasTheMostEvidenceAndDeletedTracksStayCounted) {
  Tracker tracker(5);
  for (const auto& [class_id, expected_class_id] : {std::pair(3, 3), {3, 3}, {3, 3}, {5, 3}, {5, 3}, {3, 3}}) {
    update_and_get_ids(tracker, {make_detection(0, .8F, class_id)});
    EXPECT_EQ(tracker.get_tracks().at(0).detection.class_id, expected_class_id);
  }
  for (int frame = 0; frame < 3; ++frame) update_and_get_ids(tracker, {make_detection(0, .8F, 5)});
  for (int frame = 0; frame < 10; ++frame) update_and_get_ids(tracker, {make_detection(300, .8F, 1)});
  tracker.clear();
  EXPECT_THAT(tracker.count_objects_by_class(), ElementsAre(testing::Pair(1, 1), testing::Pair(5, 1)));
}

TEST(Tracker, TrackIsDeletedAfterMaxAge) {
  for (const int missed_frames : {5, 6}) {
    Tracker tracker(5);
    for (int frame = 0; frame < 3 + missed_frames; ++frame)
      update_and_get_ids(tracker, frame < 3 ? std::vector{make_detection(0)} : std::vector<TrackerDetection>());
    EXPECT_THAT(update_and_get_ids(tracker, {make_detection(0), TrackerDetection{.score = 1}}),
                ElementsAre(missed_frames == 5 ? 1 : 2, 0));
  }
}

TEST(SourceNames, CredentialsAreRedacted) {
  EXPECT_EQ(SourceSpec::parse("rtsp://admin:secret@cam:554/main").display_name, "rtsp://cam:554");
  for (const char* source :
       {"rtsp://me:x@secret@cam/1", "rtsp://me:secret/secret@cam/1", "http://cam/?pwd=secret@secret",
        "rtsp://cam/user=me&password=secret", "http://cam?token=secret", "rtsp://me:secret#1@cam",
        "rtspsrc user-pw=secret ! decodebin ! appsink"})
    EXPECT_THAT(SourceSpec::parse(source).display_name, testing::Not(testing::HasSubstr("secret")));
}

}  // namespace
}  // namespace nightjar::test
