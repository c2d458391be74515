#include "detect/inference_loop.hpp"

#include "backend/cpu/cpu_backend.hpp"
#include "detect/classify.hpp"
#include "eval/cached_image_source.hpp"
#include "eval/coco_evaluation.hpp"
#include "scoring_fixture.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view loop_detector_cfg =
    "[net] width=4 height=4 channels=3 [conv] filters=6 activation=linear [yolo] classes=1";
constexpr DetectOptions keep_all_options{.score_threshold = 0, .nms_threshold = 1};

Network make_random_network(std::string_view cfg, int batch_size) {
  const Graph graph = parse_inline_cfg(cfg);
  return {graph, make_random_parameters(graph, 1), make_cpu_backend(1), batch_size};
}

std::vector<float> get_score_values(const Detections& detections) {
  std::vector<float> values(detections.scores.size());
  std::ranges::transform(detections.scores, values.begin(), &ClassScore::value);
  return values;
}

/// Seven different image files, of which 0, 2 and 3 are unreadable: with batch size 2, that is one whole batch. The
/// parameter is the batch size.
class InferenceLoop : public testing::TestWithParam<int> {
 protected:
  InferenceLoop() {
    for (int i = 0; i < 7; ++i) {
      image_paths_.push_back(directory_.create_file(std::format("{}.png", i), ""));
      if (i == 1 || i > 3) write_image(image_paths_.back(), Image(8 + i, 8, 3, 40 * i));
    }
  }

  ImageSource make_source(int thread_count) {
    return make_file_source(image_paths_, thread_count,
                            [this](std::string_view message) { events_.emplace_back(message); });
  }

  void record_result(Index image_index) { events_.push_back(std::format("result {}", image_index)); }

  void expect_one_event_per_image() {
    EXPECT_THAT(std::exchange(events_, {}),
                ElementsAre(HasSubstr("0.png: the file is empty"), "result 1", HasSubstr("2.png: the file is empty"),
                            HasSubstr("3.png: the file is empty"), "result 4", "result 5", "result 6"));
  }

  TemporaryDirectory directory_;
  std::vector<Path> image_paths_;
  std::vector<std::string> events_;
};

INSTANTIATE_TEST_SUITE_P(BatchSizes, InferenceLoop, testing::Values(1, 2, 3, 8));

TEST_P(InferenceLoop, DetectsReadableImagesAndReportsTheOthersInOrder) {
  Network network = make_random_network(loop_detector_cfg, GetParam());
  Network reference_network = make_random_network(loop_detector_cfg, 1);
  const auto check_result = [&](const DetectionResult& result) {
    record_result(result.image_index);
    const Image image = read_image(image_paths_[result.image_index], 3);
    EXPECT_EQ(result.image.owned_image.bytes, image.bytes);
    const Detections expected = detect(reference_network, image.get_view(), keep_all_options);
    ASSERT_FALSE(expected.scores.empty());
    EXPECT_LT(compute_relative_error(get_score_values(result.prediction), get_score_values(expected)), 1e-5);
  };
  for (const int thread_count : {0, 3}) {
    EXPECT_EQ(detect_images(network, make_source(thread_count), keep_all_options, check_result), 4);
    expect_one_event_per_image();
  }
}

TEST_P(InferenceLoop, ClassifiesReadableImagesAndReportsTheOthersInOrder) {
  constexpr std::string_view cfg = "[net] width=4 height=4 channels=3 [connected] output=3 activation=linear [softmax]";
  Network network = make_random_network(cfg, GetParam());
  Network reference_network = make_random_network(cfg, 1);
  const auto check_result = [&](const ClassificationResult& result) {
    record_result(result.image_index);
    const Image image = read_image(image_paths_[result.image_index], 3);
    EXPECT_LT(compute_relative_error(result.prediction, classify(reference_network, image.get_view())), 1e-5);
  };
  EXPECT_EQ(classify_images(network, make_source(2), check_result), 4);
  expect_one_event_per_image();
}

TEST_P(InferenceLoop, PropagatesAnErrorFromTheResultCallback) {
  Network network = make_random_network(loop_detector_cfg, GetParam());
  const auto throw_error = [](const DetectionResult& result) { throw Error("failed at {}", result.image_index); };
  EXPECT_EQ(capture_error_message([&] { detect_images(network, make_source(2), {}, throw_error); }), "failed at 1");
  EXPECT_THAT(events_, ElementsAre(HasSubstr("0.png")));
}

TEST_P(InferenceLoop, StartsNoBatchAfterAStopRequest) {
  Network network = make_random_network(loop_detector_cfg, GetParam());
  ImageSource source = make_source(2);
  source.should_stop = [&] { return !events_.empty(); };
  detect_images(network, source, {}, [&](const DetectionResult& result) { record_result(result.image_index); });
  EXPECT_EQ(std::ssize(events_), std::min(GetParam(), 7));
}

TEST_P(InferenceLoop, CachedSourceDecodesOnlyTheImagesThatDoNotFitAgain) {
  Network network = make_random_network(loop_detector_cfg, GetParam());
  const ImageSource source = make_cached_source(make_source(0), /*capacity_bytes=*/(9 + 12) * 8 * 3);  // images 1 and 4
  std::vector<std::vector<float>> scores;
  const auto record_scores = [&](const DetectionResult& result) {
    scores.push_back(get_score_values(result.prediction));
  };
  ASSERT_EQ(detect_images(network, source, keep_all_options, record_scores), 4);
  const auto first_pass_scores = std::exchange(scores, {});
  for (const Path& path : image_paths_) std::filesystem::remove(path);
  ASSERT_EQ(detect_images(network, source, keep_all_options, record_scores), 2);
  for (int i = 0; i < 2; ++i) EXPECT_LT(compute_relative_error(scores[i], first_pass_scores[i]), 1e-5);
}

TEST_P(InferenceLoop, GivesTheMapOfBatchSizeOne) {
  const ScoringFixture fixture(/*image_count=*/13);
  const double expected_map = fixture.compute_map(make_cpu_backend(1), 1);
  EXPECT_THAT(expected_map, testing::AllOf(testing::Gt(.2), testing::Lt(.95)));
  EXPECT_NEAR(fixture.compute_map(make_cpu_backend(2), GetParam()), expected_map, 1e-6);
}

TEST(InferenceReplicas, GiveTheResultsOfOneNetworkInOrderOnSeveralThreads) {
  constexpr Index image_count = 40;
  const Graph graph = parse_inline_cfg(
      "[net] width=12 height=12 channels=3 [conv] filters=16 size=3 pad=1 activation=leaky [batchnorm] "
      "[conv] filters=32 size=3 pad=1 activation=mish [conv] filters=6 activation=linear [yolo] classes=1");
  const auto create_image = [](Index image_index) { return Image(9, 8, 3, static_cast<int>(5 * image_index)); };
  for (const DataType precision : {DataType::f32, DataType::f16, DataType::u8}) {
    InferenceOptions options;
    if (precision == DataType::u8) options.calibration = Calibration::make_uniform(graph);
    Network network(graph, make_random_parameters(graph, 1), make_cpu_backend(3, "", precision), 1, {}, options);
    std::vector<std::vector<float>> expected_scores(image_count);
    for (Index i = 0; i < image_count; ++i)
      expected_scores[i] = get_score_values(detect(network, create_image(i).get_view(), keep_all_options));
    ASSERT_NE(expected_scores[0], expected_scores[1]);
    const std::vector last_output(std::from_range, network.read_output());

    Index next_index = 0;
    const ImageSource source{
        .image_count = image_count,
        .decoder_thread_count = 2,
        .load_image =
            [&](Index image_index, int /*channel_count*/) {
              if (image_index % 10 == 3) throw Error("unreadable");
              return MaybeOwnedImage{.owned_image = create_image(image_index)};
            },
        .on_unreadable = [&](Index image_index, const Error& /*error*/) { EXPECT_EQ(image_index, next_index++); },
        .should_stop = [&] { return next_index == 30; }};
    const auto check_result = [&](const DetectionResult& result) {
      EXPECT_EQ(result.image_index, next_index++);
      EXPECT_EQ(get_score_values(result.prediction), expected_scores[result.image_index]);
    };
    EXPECT_EQ(detect_images(network, source, keep_all_options, check_result), 27);
    EXPECT_EQ(std::vector(std::from_range, network.read_output()), last_output) << "only the replicas must have run";
  }
}

TEST(InferenceReplicas, LeaveAnOddLastImageToTheOriginalNetwork) {
  constexpr Index image_count = 13;
  const Graph graph = parse_inline_cfg(loop_detector_cfg);
  const auto create_image = [](Index image_index) { return Image(8, 8, 3, static_cast<int>(9 * image_index)); };
  Network network(graph, make_random_parameters(graph, 1), make_cpu_backend(2));
  std::vector<std::vector<float>> scores;
  detect_images(
      network,
      {.image_count = image_count,
       .decoder_thread_count = 2,
       .load_image = [&](Index image_index,
                         int /*channel_count*/) { return MaybeOwnedImage{.owned_image = create_image(image_index)}; }},
      keep_all_options, [&](const DetectionResult& result) { scores.push_back(get_score_values(result.prediction)); });
  const std::vector last_output(std::from_range, network.read_output());
  ASSERT_EQ(std::ssize(scores), image_count);
  for (Index i = 0; i < image_count; ++i)
    EXPECT_EQ(scores[i], get_score_values(detect(network, create_image(i).get_view(), keep_all_options))) << i;
  EXPECT_EQ(std::vector(std::from_range, network.read_output()), last_output);
}

TEST(InferenceReplicas, OutliveTheOriginalNetwork) {
  auto network = std::make_unique<Network>(make_random_network(loop_detector_cfg, 1));
  const Image image(8, 8, 3, 90);
  const Detections expected = detect(*network, image.get_view(), keep_all_options);
  const std::unique_ptr<Network> replica = network->create_replica(/*thread_count=*/2);
  network.reset();
  EXPECT_EQ(get_score_values(detect(*replica, image.get_view(), keep_all_options)), get_score_values(expected));
}

TEST(CocoEvaluation, ExcludesTheAnnotationsOfAnImageWithoutAResult) {
  TemporaryDirectory directory;
  const Path annotations_path = directory.create_file("instances.json", R"({
    "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 100},
               {"id": 2, "file_name": "b.png", "width": 100, "height": 100}],
    "categories": [{"id": 1, "name": "cat"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 20, 20], "area": 400},
                    {"id": 2, "image_id": 2, "category_id": 1, "bbox": [25, 25, 50, 50], "area": 2500}]})");
  const Dataset dataset{.image_paths = {"a.png", "b.png"}};
  const std::vector<std::string> class_names{"cat"};
  CocoEvaluation evaluation(dataset, class_names, annotations_path);
  evaluation.add_result(
      {.image_index = 1,
       .image = {.owned_image = Image(100, 100, 3)},
       .prediction = {.candidates = {{.box = {.x = .5F, .y = .5F, .w = .5F, .h = .5F}}}, .scores = {{.value = .9F}}}});
  EXPECT_THAT(std::move(evaluation).compute_summary(1),
              HasSubstr("(AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 1.000000"));
}

}  // namespace
}  // namespace nightjar::test
