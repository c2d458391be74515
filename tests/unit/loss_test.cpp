#include <cmath>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "backend/reference/reference_backend.hpp"
#include "base/text.hpp"
#include "engine/training_network.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

struct LossResult {
  std::vector<float> gradient;  // NCHW, as in Darknet
  HeadLoss loss;
};

/// The last layer of `graph` must be a detection head.
LossResult compute_head_loss(Backend& backend, const Graph& graph, std::span<const float> input_nchw,
                             const std::vector<std::vector<GroundTruth>>& batch_targets) {
  const DetectionHead& head = graph.get_last_head();
  const Shape shape = graph.layers.back().shape;
  const int batch_size = static_cast<int>(batch_targets.size());
  std::vector<GroundTruth> flat_targets;
  std::vector<int> target_offsets{0};
  for (const std::vector<GroundTruth>& image_targets : batch_targets) {
    flat_targets.append_range(image_targets);
    target_offsets.push_back(static_cast<int>(flat_targets.size()));
  }
  const DeviceArray<float> device_input(backend, input_nchw.size());
  const DeviceArray<float> gradient(backend, input_nchw.size());
  const DeviceArray<Anchor> anchors(backend, head.anchors);
  const DeviceArray<int> mask(backend, head.mask);
  const DeviceArray<float> class_weights(backend, head.class_weights);
  const DeviceArray<GroundTruth> device_targets(backend, flat_targets);
  const DeviceArray<int> device_offsets(backend, target_offsets);
  const DeviceArray<LossSums> loss_sums(backend, batch_size);
  const Tensor input{
      .data = device_input.data(), .n = batch_size, .h = shape.h, .w = shape.w, .c = shape.c, .pixel_stride = shape.c};
  Tensor grad_input = input;
  grad_input.data = gradient.data();
  for (int i = 0; i < batch_size; ++i)
    backend.load_image(ImageView::from_chw(&input_nchw[i * shape.get_element_count()], shape.w, shape.h, shape.c),
                       {.w = shape.w, .h = shape.h}, input.slice_batch(i, 1));
  backend.compute_yolo_loss({.head = graph.get_head_geometry(graph.size() - 1),
                             .anchors = anchors.data(),
                             .anchor_count = static_cast<int>(anchors.size()),
                             .mask = mask.data(),
                             .mask_size = static_cast<int>(mask.size()),
                             .class_weights = class_weights.data(),
                             .targets = device_targets.data(),
                             .target_offsets = device_offsets.data()},
                            input, grad_input, loss_sums.data());
  LossResult result{.gradient = std::vector<float>(input_nchw.size())};
  backend.download_nchw(grad_input, result.gradient);
  for (const LossSums& image_sums : loss_sums.read()) result.loss.sums += image_sums;
  return result;
}

class ReferenceLoss : public testing::TestWithParam<std::string> {};

TEST_P(ReferenceLoss, MatchesDarknet) {
  const char* data_directory = std::getenv("NIGHTJAR_TEST_DATA");
  if (!data_directory) GTEST_SKIP() << "NIGHTJAR_TEST_DATA is not set";
  const auto reference =
      nlohmann::json::parse(std::ifstream(Path(data_directory) / "reference/loss" / (GetParam() + ".json")));
  const Graph graph = parse_graph(split_lines(reference["cfg"].get<std::string>()), GetParam(), ignore_warning);
  std::vector<std::vector<GroundTruth>> batch_targets;
  for (const auto& image_labels : reference["truths"]) {
    batch_targets.emplace_back();
    for (const auto& label : image_labels)
      batch_targets.back().push_back(
          {.box = {.x = label[1], .y = label[2], .w = label[3], .h = label[4]}, .class_id = label[0]});
  }
  for (const BackendFactory& factory : get_optimized_backends()) {
    const LossResult result =
        compute_head_loss(*factory.create(), graph, reference["input"].get<std::vector<float>>(), batch_targets);
    const auto expected = reference["delta"].get<std::vector<float>>();
    ASSERT_EQ(result.gradient.size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i)  // large Gaussian gradients need a relative tolerance
      ASSERT_NEAR(result.gradient[i], expected[i], std::max(2e-5F, 2e-6F * std::abs(expected[i]))) << factory.name << i;
    EXPECT_NEAR(result.loss.compute_reported_loss(graph.layers.back()) / reference["loss"].get<float>(), 1, 1e-5)
        << factory.name;
  }
}

INSTANTIATE_TEST_SUITE_P(DetectionHead, ReferenceLoss,
                         testing::Values("diou", "focal", "gaussian", "giou", "region", "new-coords",
                                         "objectness-smooth", "smoothing-counters", "yolov3-mse", "yolov4-ciou"));

LossResult compute_single_anchor_loss(const std::string& head_options, const std::vector<float>& logits,
                                      const std::vector<GroundTruth>& targets) {
  const Graph graph = parse_inline_cfg("[net] width=1 height=1 channels=7 [yolo] classes=2 " + head_options);
  return compute_head_loss(*make_reference_backend(), graph, logits, {targets});
}

TEST(YoloHeadLoss, StaysFiniteForExtremeLogits) {
  const GroundTruth target{.box = {.x = .4F, .y = .6F, .w = .2F, .h = .3F}};
  for (const std::string iou_loss : {"mse", "iou", "giou", "diou", "ciou"})
    for (const float w : {-130.F, 130.F})
      for (const float h : {-130.F, 0.F, 130.F}) {
        const LossResult result = compute_single_anchor_loss("max_delta=5 focal_loss=1 iou_loss=" + iou_loss,
                                                             {130, -130, w, h, -130, -130, 130}, {target});
        for (const float value : result.gradient) EXPECT_TRUE(std::isfinite(value)) << iou_loss;
        EXPECT_TRUE(std::isfinite(result.loss.sums.iou_loss_sum)) << iou_loss;
        EXPECT_FLOAT_EQ(result.gradient[4], 1);
      }
}

TEST(YoloHeadLoss, TreatsAPredictionAboveTruthThreshAsPositive) {
  // The target's best anchor is anchor 1, so anchor 0 is not assigned, although its predicted box is exact.
  const std::string head_options = "num=2 anchors=.25,.25,.5,.5 mask=0 ";
  const std::vector<float> logits{0, 0, std::numbers::ln2_v<float>, std::numbers::ln2_v<float>, 0, 0, 0};
  const GroundTruth target{.box = {.x = .5F, .y = .5F, .w = .5F, .h = .5F}, .class_id = 1};
  const auto float_near = testing::FloatNear(1e-6F);
  EXPECT_THAT(compute_single_anchor_loss(head_options, logits, {target}).gradient,
              testing::Pointwise(float_near, std::vector<float>(7)));
  EXPECT_THAT(
      compute_single_anchor_loss(head_options + "truth_thresh=.9 delta_normalizer=2", logits, {target}).gradient,
      testing::Pointwise(float_near, {0.F, 0.F, 0.F, 0.F, 1.F, -1.F, 1.F}));
}

TEST(YoloHeadLoss, AssignsATargetCenteredOnTheBottomRightCorner) {
  EXPECT_EQ(compute_single_anchor_loss("", std::vector<float>(7), {{.box = {.x = 1, .y = 1, .w = .1F, .h = .1F}}})
                .loss.sums.match_count,
            1);
}

}  // namespace
}  // namespace nightjar::test
