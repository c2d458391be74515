#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "detect/darknet_json.hpp"
#include "detect/detect.hpp"
#include "eval/accuracy.hpp"
#include "eval/average_precision.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

Box make_square_box(float x) { return {.x = x, .y = .5F, .w = .2F, .h = .2F}; }

struct DetectionSpec {
  float x, score;
  int class_id = 0;
};

Detections make_detections(std::initializer_list<DetectionSpec> specs) {
  Detections detections;
  for (const auto& [x, score, class_id] : specs) {
    detections.scores.push_back(
        {.candidate_index = static_cast<int>(detections.candidates.size()), .class_id = class_id, .value = score});
    detections.candidates.push_back({.box = make_square_box(x), .objectness = 1});
  }
  return detections;
}

std::vector<int> run_nms(Detections detections, const NmsParams& options) {
  apply_nms(detections, options);
  std::vector<int> kept_indices;
  kept_indices.reserve(detections.scores.size());
  for (const ClassScore& score : detections.scores) kept_indices.push_back(score.candidate_index);
  return kept_indices;
}

// NOLINTBEGIN(modernize-use-designated-initializers): tuples of x, score and class_id
TEST(Nms, SuppressesPerClassAndOnlyByKeptBoxes) {
  EXPECT_THAT(run_nms(make_detections({{.55F, .8F}, {.5F, .9F}, {.6F, .7F}, {.5F, .1F, 1}}), {}),
              testing::ElementsAre(1, 2, 3));
}

TEST(Nms, DistancePenaltyKeepsBoxesWithDifferentCenters) {
  // IoU is 0.48. The squared center distance is 0.043 of the squared diagonal of the enclosing box.
  const Detections detections = make_detections({{.5F, .9F}, {.57F, .8F}});
  EXPECT_EQ(run_nms(detections, {.kind = NmsKind::standard}).size(), 1);
  EXPECT_EQ(run_nms(detections, {.kind = NmsKind::greedy, .beta = 2}).size(), 2);
  EXPECT_EQ(run_nms(detections, {.kind = NmsKind::diou, .beta = 2}).size(), 1);
}

TEST(Nms, MatchesBruteForceOnThousandsOfBoxes) {
  Random random(1);
  Detections detections;
  for (int i = 0; i < 3000; ++i) {
    const float size = std::exp(random.sample_uniform(-4, .5F));
    detections.candidates.push_back({.box = {.x = random.sample_uniform(-.1F, 1.1F),
                                             .y = random.sample_uniform(-.1F, 1.1F),
                                             .w = size * random.sample_scale(2),
                                             .h = size}});
    detections.scores.push_back({.candidate_index = i, .value = static_cast<float>(3000 - i)});
  }
  for (const float threshold : {0.F, .1F, .45F, .7F}) {
    std::vector<int> expected_indices;
    for (int i = 0; i < 3000; ++i)
      if (std::ranges::none_of(expected_indices, [&](int k) {
            return BoxOverlap(detections.candidates[i].box, detections.candidates[k].box).compute_iou() > threshold;
          }))
        expected_indices.push_back(i);
    EXPECT_EQ(run_nms(detections, {.kind = NmsKind::standard, .iou_threshold = threshold}), expected_indices)
        << threshold;
  }
}

TEST(MeanAp, CountsOneTruePositivePerTarget) {
  const std::vector<GroundTruth> targets{
      {.box = make_square_box(.2F)}, {.box = make_square_box(.5F)}, {.box = make_square_box(.8F)}};
  const Detections detections = make_detections({{.21F, .8F}, {.2F, .9F}, {.5F, .2F}});  // FP, TP, TP
  const auto evaluate = [&](int recall_point_count) {
    MeanApAccumulator accumulator(2, {.recall_point_count = recall_point_count});
    accumulator.add_image(detections, targets);
    return accumulator.compute_metrics();
  };
  const DetectionMetrics metrics = evaluate(0);
  EXPECT_NEAR(metrics.per_class[0].ap, (1 + 2. / 3) / 3, 1e-9);
  EXPECT_NEAR(metrics.mean_ap, metrics.per_class[0].ap / 2, 1e-9);  // the class with no targets counts as AP 0
  EXPECT_EQ(metrics.true_positives, 1);
  EXPECT_EQ(metrics.false_positives, 1);
  EXPECT_NEAR(metrics.average_iou, .5, 1e-5);
  EXPECT_NEAR(evaluate(11).per_class[0].ap, (4 + 3 * 2. / 3) / 11, 1e-9);
}

TEST(MeanAp, IgnoresDifficultObjectsAndHandlesEmptyInput) {
  MeanApAccumulator accumulator(1, {});
  EXPECT_EQ(accumulator.compute_metrics().mean_ap, 0);
  accumulator.add_image(make_detections({{.8F, .9F}, {.2F, .5F}}), {{{.box = make_square_box(.2F)}}},
                        {{{.box = make_square_box(.8F)}}});
  EXPECT_EQ(accumulator.compute_metrics().mean_ap, 1);
}

TEST(Json, EscapesStringsAndOmitsDontShowClasses) {
  const std::vector<std::string> class_names{"a\"b\\\xff", "dont_show me"};
  const std::string json = format_json_frame(1, "x\n.jpg", make_detections({{.5F, .9F}, {.5F, .9F, 1}}), class_names);
  EXPECT_THAT(json, testing::HasSubstr("\"name\":\"a\\\"b\\\\\xef\xbf\xbd\""));
  EXPECT_THAT(json, testing::HasSubstr(R"("filename":"x\n.jpg")"));
  EXPECT_THAT(json, testing::Not(testing::HasSubstr("dont_show")));
}
// NOLINTEND(modernize-use-designated-initializers)

TEST(Letterbox, RoundsDownLikeDarknet) {
  const Rect content = compute_content_rect({.c = 3, .h = 416, .w = 416}, 640, 427, /*use_letterbox=*/true);
  EXPECT_THAT((std::array{content.x, content.y, content.w, content.h}), testing::ElementsAre(0, 69, 416, 277));
}

TEST(Accuracy, CountsATieAsAnErrorAndMergesShards) {
  AccuracyAccumulator first_shard(3, 2);
  first_shard.add_image(std::array{.6F, .3F, .1F}, 0);
  first_shard.add_image(std::array{.4F, .4F, .2F}, 1);
  AccuracyAccumulator second_shard(3, 2);
  second_shard.add_image(std::array{.5F, .1F, .4F}, 1);
  second_shard.add_image(std::array{.1F, .1F, .8F}, 2);
  first_shard.merge_serialized(second_shard.serialize());
  const ClassificationMetrics& metrics = first_shard.get_metrics();
  EXPECT_EQ(metrics.total.get_top_1_accuracy(), .5);
  EXPECT_EQ(metrics.total.get_top_k_accuracy(), .75);
  EXPECT_EQ(metrics.per_class[1].image_count, 2);
  EXPECT_EQ(metrics.per_class[1].top_1_count, 0);
}

}  // namespace
}  // namespace nightjar::test
