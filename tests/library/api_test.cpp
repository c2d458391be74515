// Results of the public APIs: nightjar.h, darknet.h and yolo_v2_class.hpp.

#include <ranges>

#include "image/image.hpp"
#include "small_model.hpp"
#include "yolo_v2_class.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

TEST(NightjarApi, PixelFormatAndStrideDoNotChangeTheBoxes) {
  for (const int channels : {1, 3, 4})
    for (const auto& [w, h] : {std::pair(SmallModel::width, SmallModel::height), std::pair(45, 37)}) {
      const ModelPtr model = SmallModel(channels).open_model();
      const auto rgb = make_random_bytes(Index{3} * w * h, 1);
      const auto expected = detect_flattened(model, {.pixels = rgb.data(), .width = w, .height = h});
      ASSERT_FALSE(expected.empty());
      for (const int format : {NIGHTJAR_RGB, NIGHTJAR_BGR, NIGHTJAR_RGBA, NIGHTJAR_BGRA})
        for (const int row_direction : {1, -1}) {
          const int bytes_per_pixel = format < NIGHTJAR_RGBA ? 3 : 4;
          const Index row_stride = w * bytes_per_pixel + 5;
          std::vector<std::uint8_t> bytes(row_stride * h - 5, 255);
          std::uint8_t* top_row = bytes.data() + (row_direction < 0 ? (h - 1) * row_stride : 0);
          for (Index i = 0; i < std::ssize(rgb); ++i)
            top_row[i / 3 / w * row_stride * row_direction + i / 3 % w * bytes_per_pixel +
                    (format % 2 == 0 ? i % 3 : 2 - i % 3)] = rgb[i];
          EXPECT_EQ(
              detect_flattened(
                  model,
                  {.pixels = top_row, .width = w, .height = h, .stride = row_stride * row_direction, .format = format}),
              expected)
              << channels << " channels, format " << format;
        }
    }
}

TEST(NightjarApi, PathEncodedAndPixelInputsMatchSinglyAndBatched) {
  const SmallModel model_files;
  const ModelPtr model = model_files.open_model({.batch = 2});
  Image gray_image(41, 33, 1);
  gray_image.bytes = make_random_bytes(std::ssize(gray_image.bytes), 2);
  const std::string png = encode_png(gray_image);
  const std::string path = model_files.directory.get_path() / "gray.png";
  write_file(path, png);
  const std::array images{
      nightjar_image{.path = path.c_str()}, nightjar_image{.encoded = png.data(), .encoded_size = png.size()},
      nightjar_image{.pixels = gray_image.bytes.data(), .width = 41, .height = 33, .format = NIGHTJAR_GREY}};
  const auto expected = detect_flattened(model, images[0]);
  ASSERT_FALSE(expected.empty());
  EXPECT_THAT(detect_flattened(model, images), ElementsAre(expected, expected, Pointwise(FloatNear(1e-3F), expected)));
}

TEST(NightjarApi, LogCallbackReportsTheDeviceAndMayReenterTheLibrary) {
  std::vector<std::string> log_lines;
  nightjar_set_log(
      [](int level, const char* message, void* user_data) {
        free_image(make_image(2, 2, 3));
        static_cast<std::vector<std::string>*>(user_data)->push_back(std::format("{} {}", level, message));
      },
      &log_lines);
  const ModelPtr model = SmallModel(3, "batch=1 batch=2").open_model({.device = "cpu", .threads = 3});
  nightjar_set_log(nullptr, nullptr);
  EXPECT_THAT(log_lines, ElementsAre(testing::ContainsRegex("^1 .*small.cfg:6"),
                                     testing::ContainsRegex("^0 Device: CPU.*3 threads")));
  EXPECT_STREQ(nightjar_describe(model.get())->names[1], "1");
}

TEST(DarknetApi, BatchPredictionMatchesSingleImagePrediction) {
  const SmallModel model_files;
  const NetworkPtr net = model_files.load_net(3);
  auto chw_input = make_random_input(1, 4);
  const Index input_size = std::ssize(chw_input) / 4;
  constexpr Index output_size = 7 * 4 * 3;  // C x W x H of the last head
  const float* output = network_predict_ptr(net.get(), chw_input.data());
  const std::vector batch_output(output, output + 3 * output_size);
  const auto initial_boxes = get_flattened_boxes(net);
  for (const int batch_size : {1, 2, 4}) {
    det_num_pair* batch_detections =
        network_predict_batch(net.get(), make_image_view(chw_input), batch_size, 100, 80, .2F, 0, nullptr, 0, 0);
    EXPECT_EQ(get_flattened_boxes(net), initial_boxes);
    for (int i = 0; i < batch_size; ++i) {
      image single_image = make_image_view(chw_input);
      single_image.data += i * input_size;
      output = network_predict_image(net.get(), single_image);
      EXPECT_TRUE(i == 3 || std::equal(output, output + output_size, &batch_output[i * output_size]));
      EXPECT_EQ(flatten_detections(batch_detections[i].dets, batch_detections[i].num), get_flattened_boxes(net));
    }
    free_batch_detections(batch_detections, batch_size);
  }
}

TEST(DarknetApi, NmsZeroesSuppressedScoresAndSortsDescending) {
  for (const bool per_class : {true, false}) {
    std::array<std::array<float, 2>, 3> scores{{{.5F, .4F}, {.6F, 0}, {0, .9F}}};
    std::array detections{
        detection{.bbox = {.x = 500, .y = 300, .w = 100, .h = 100}, .prob = scores[0].data(), .objectness = .7F},
        detection{.bbox = {.x = 510, .y = 300, .w = 100, .h = 100}, .prob = scores[1].data(), .objectness = .8F},
        detection{.bbox = {.x = 50, .y = 30, .w = 10, .h = 10}, .prob = scores[2].data(), .objectness = .9F}};
    (per_class ? do_nms_sort : do_nms_obj)(detections.data(), 3, 2, .45F);
    EXPECT_THAT(flatten_detections(detections.data(), 3),
                ElementsAre(50, 30, 10, 10, .9F, 0, .9F, 510, 300, 100, 100, .8F, .6F, 0, 500, 300, 100, 100,
                            per_class ? .7F : 0, 0, per_class ? .4F : 0));
    EXPECT_EQ(detections[2].best_class_idx, per_class ? 1 : -1);
  }
}

TEST(DetectorClass, BestClassPerBoxMatchesTheDarknetApi) {
  const SmallModel model_files(3, "letter_box=1", "nms_kind=greedynms");
  const NetworkPtr net = model_files.load_net();
  Detector detector(model_files.cfg_path, model_files.weights_path);
  auto chw_input = make_random_input(1);
  network_predict_image(net.get(), {.w = 48, .h = 16, .c = 3, .data = chw_input.data()});
  int detection_count = 0;
  detection* detections = get_network_boxes(net.get(), 480, 320, .2F, 0, nullptr, 0, &detection_count, 0);
  do_nms_sort(detections, detection_count, 2, .4F);
  const auto boxes = detector.detect_resized({.h = 16, .w = 48, .c = 3, .data = chw_input.data()}, 480, 320);
  ASSERT_EQ(std::ssize(boxes), std::count_if(detections, detections + detection_count,
                                             [](const detection& entry) { return entry.best_class_idx >= 0; }));
  ASSERT_GT(boxes.size(), 3);
  for (const auto& [box, expected] : std::views::zip(boxes, std::span(detections, detection_count))) {
    EXPECT_EQ(box.obj_id, expected.best_class_idx);
    EXPECT_EQ(box.prob, expected.prob[box.obj_id]);
    EXPECT_NEAR(box.x, std::max(0.F, expected.bbox.x - expected.bbox.w / 2), 1);
    EXPECT_NEAR(box.h, expected.bbox.h, 1);
    EXPECT_TRUE(std::isnan(box.z_3d));
  }
  free_detections(detections, detection_count);
}

TEST(DetectorClass, AveragesThreeFramesAndSupportsBatches) {
  const SmallModel model_files;
  Detector detector(model_files.cfg_path, model_files.weights_path, 0, 4);
  auto chw_input = make_random_input(1, 2);
  const image_t first_image{.h = SmallModel::height, .w = SmallModel::width, .c = 3, .data = chw_input.data()};
  image_t second_image = first_image;
  second_image.data += chw_input.size() / 2;
  const float expected_score = detector.detect(second_image).at(0).prob;
  EXPECT_EQ(detector.detectBatch(first_image, 2, 64, 48, .2F).at(1).at(0).prob, expected_score);
  EXPECT_EQ(detector.detect(first_image, .2F, /*use_mean=*/true).at(0).prob, detector.detect(first_image).at(0).prob);
  for (int frame = 1; frame <= 3; ++frame)
    EXPECT_EQ(std::abs(detector.detect(second_image, .2F, /*use_mean=*/true).at(0).prob - expected_score) < 1e-5,
              frame == 3);
}

TEST(DetectorClass, TrackIdsMatchTheNearestBoxOfTheSameClass) {
  const SmallModel model_files;
  Detector detector(model_files.cfg_path, model_files.weights_path);
  const auto get_track_ids = [&](const std::vector<bbox_t>& boxes, bool update_history = true) {
    return std::vector(std::from_range,
                       detector.tracking_id(boxes, update_history, 2) | std::views::transform(&bbox_t::track_id));
  };
  const auto make_box = [](unsigned x, unsigned class_id = 0) {
    return bbox_t{.x = x, .w = 20, .h = 20, .obj_id = class_id};
  };
  EXPECT_THAT(get_track_ids({make_box(0), make_box(30), make_box(0, 1)}), ElementsAre(1, 2, 1));
  EXPECT_THAT(get_track_ids({make_box(28), make_box(18), make_box(200)}), ElementsAre(2, 1, 3));
  EXPECT_THAT(get_track_ids({make_box(5, 1)}, /*update_history=*/false), ElementsAre(1));
  EXPECT_THAT(get_track_ids({}), ElementsAre());
  EXPECT_THAT(get_track_ids({make_box(5, 1), make_box(210)}), ElementsAre(2, 3));
  EXPECT_EQ(detector.tracking_id({{.x = 205, .w = 30, .h = 20}})[0].w, 25);
}

TEST(DetectMat, DoesNotOverflowTheContainer) {
  SmallModel model_files;
  const std::string cfg_text =
      "[net] width=64 height=64 channels=3 [convolutional] filters=6 size=1 activation=linear [yolo] classes=1 num=1 "
      "mask=0 anchors=1,1";
  write_weights(model_files.weights_path, std::vector<float>(parse_inline_cfg(cfg_text).parameter_count), 0);
  model_files.directory.create_file(
      "small.cfg",
      std::string(std::from_range, cfg_text | std::views::transform([](char c) { return c == ' ' ? '\n' : c; })));
  std::vector<bbox_t_container> containers(2);
  const std::string png = encode_png(Image(640, 640, 3));
  const auto run_detect_mat = [&] {
    return detect_mat(reinterpret_cast<const std::uint8_t*>(png.data()), png.size(), containers[0]);
  };
  EXPECT_EQ(run_detect_mat(), -1);
  ASSERT_EQ(init(model_files.cfg_path.c_str(), model_files.weights_path.c_str(), 0, 1), 1);
  EXPECT_EQ(run_detect_mat(), 64 * 64);
  EXPECT_EQ(containers[0].candidates[999].prob, .25F);
  EXPECT_EQ(containers[1].candidates[0].prob, 0);
  EXPECT_EQ(dispose(), 1);
}

}  // namespace
}  // namespace nightjar::test
