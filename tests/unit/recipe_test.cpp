// The loss, the label assignment and the head transfer of the nightjar recipe.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "model/head_transfer.hpp"
#include "ops/heads/heads.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

/// One image with a 4x4 head of three anchors and a 2x2 head of one anchor, at an input size of 64x64.
class TwoHeadScene {
 public:
  TwoHeadScene(YoloParams params, const Box& target_box) : target_{.box = target_box, .class_id = 1} {
    params.classes = 2;
    params.use_task_aligned_loss = true;
    for (int head_index = 0; head_index < 2; ++head_index) {
      const int grid_size = head_index == 0 ? 4 : 2;
      const int mask_size = head_index == 0 ? 3 : 1;
      const int channel_count = mask_size * attribute_count;
      logits_[head_index] = make_random_values(Index{grid_size} * grid_size * channel_count, head_index);
      if (params.new_coords) std::ranges::transform(logits_[head_index], logits_[head_index].begin(), sigmoid);
      loss_.all_heads[loss_.head_count++] = {
          .geometry = {.params = params, .grid_w = grid_size, .grid_h = grid_size, .net_w = 64, .net_h = 64},
          .logits = Tensor{.data = logits_[head_index].data(),
                           .n = 1,
                           .h = grid_size,
                           .w = grid_size,
                           .c = channel_count,
                           .pixel_stride = channel_count},
          .anchors = anchors,
          .mask = &mask[head_index == 0 ? 0 : 3],
          .mask_size = mask_size};
    }
  }

  /// Calls visit(loss, prediction, raw) for each prediction of both heads. `raw` is prediction.raw.
  void visit_predictions(const std::function<void(const YoloLossParams&, const PredictionRef&, float*)>& visit) {
    for (const HeadPredictions& head : std::span(loss_.all_heads, loss_.head_count)) {
      loss_.head = head.geometry;
      loss_.anchors = head.anchors;
      loss_.mask = head.mask;
      for (int cell = 0; cell < head.logits.get_pixel_count(); ++cell)
        for (int anchor_index = 0; anchor_index < head.mask_size; ++anchor_index) {
          std::array<float, attribute_count> grad{};
          float* raw = head.logits.at(cell) + Index{anchor_index} * attribute_count;
          visit(loss_,
                {.raw = raw,
                 .grad = grad.data(),
                 .targets_begin = &target_,
                 .targets_end = &target_ + 1,
                 .x = cell % head.logits.w,
                 .y = cell / head.logits.w,
                 .anchor_index = anchor_index},
                raw);
        }
    }
  }

  /// Returns the number of predictions that learn the box, and of positives.
  std::pair<int, int> count_labels() {
    std::pair counts(0, 0);
    visit_predictions([&](const YoloLossParams& loss, const PredictionRef& prediction, float* /*raw*/) {
      const PredictionLabel label = assign_label(loss, prediction);
      counts.first += label.target ? 1 : 0;
      counts.second += label.is_positive ? 1 : 0;
    });
    return counts;
  }

  static constexpr int attribute_count = 7;

 private:
  static constexpr Anchor anchors[] = {{.w = 6, .h = 8}, {.w = 16, .h = 12}, {.w = 14, .h = 24}, {.w = 40, .h = 36}};
  static constexpr int mask[] = {0, 1, 2, 3};
  GroundTruth target_;
  std::array<std::vector<float>, 2> logits_;
  YoloLossParams loss_;
};

constexpr Box box_near_cell_corner{.x = .47F, .y = .52F, .w = .42F, .h = .37F};

TEST(TaskAlignedLoss, GradientsMatchFiniteDifferences) {
  constexpr float step = 2e-3F;
  constexpr float loss_scale = 8;
  for (const bool new_coords : {false, true})
    for (const Box& target : {box_near_cell_corner, Box{.x = .3F, .y = .8F, .w = .02F, .h = .05F}}) {
      int box_grad_count = 0;
      TwoHeadScene scene({.scale_x_y = 2, .new_coords = new_coords}, target);
      scene.visit_predictions([&](const YoloLossParams& loss, const PredictionRef& prediction, float* raw) {
        const PredictionLabel label = assign_label(loss, prediction);
        const auto compute_loss = [&] {
          return YoloHead::compute_reported_loss(loss.head.params,
                                                 TaskAlignedLoss(loss, prediction, loss_scale).compute(label));
        };
        for (int i = 0; i < TwoHeadScene::attribute_count; ++i) {
          const float value = std::exchange(raw[i], raw[i] + step / 2);
          const float high_loss = compute_loss();
          raw[i] = value - step / 2;
          const float expected = (compute_loss() - high_loss) / step;  // gradients are negated
          raw[i] = value;
          compute_loss();
          EXPECT_NEAR(prediction.grad[i] / loss_scale, expected, .003 + .003 * std::abs(expected))
              << "attribute " << i << ", new_coords " << new_coords;
          box_grad_count += i < 4 && expected != 0 ? 1 : 0;
        }
      });
      EXPECT_GE(box_grad_count, 4);
    }
}

TEST(CiouLoss, EqualsOneMinusCiou) {
  const Box target{.x = 5, .y = 4, .w = 6, .h = 2};
  EXPECT_NEAR(compute_ciou_loss(target, target).value, 0, 1e-6);
  for (const Box& predicted : {Box{.x = 4, .y = 5, .w = 3, .h = 5}, Box{.x = 20, .y = -3, .w = 1, .h = 2}})
    EXPECT_NEAR(compute_ciou_loss(predicted, target).value,
                1 - compute_box_similarity(BoxMetric::ciou, predicted, target), 1e-5);
}

TEST(LabelAssignment, SelectsTheBestCandidatesOfAllHeads) {
  EXPECT_EQ(TwoHeadScene({.scale_x_y = 2}, box_near_cell_corner).count_labels(), std::pair(6, 3));
  // Without neighbor cells, each of the three anchors that are within a factor of 4 has one candidate.
  EXPECT_EQ(TwoHeadScene({.scale_x_y = 1}, box_near_cell_corner).count_labels(), std::pair(3, 3));
  // A tiny target has neither a neighbor cell nor a similar anchor, so it gets the closest anchor.
  EXPECT_EQ(TwoHeadScene({.scale_x_y = 2}, {.x = .47F, .y = .52F, .w = .01F, .h = .01F}).count_labels(),
            std::pair(1, 1));
}

TEST(LabelAssignment, AnAccurateBoxOutranksTheOthers) {
  TwoHeadScene scene({.scale_x_y = 2}, box_near_cell_corner);
  int promoted_count = 0;
  scene.visit_predictions([&](const YoloLossParams& loss, const PredictionRef& prediction, float* raw) {
    if (const PredictionLabel label = assign_label(loss, prediction); !label.target || label.is_positive) return;
    const std::vector original(raw, raw + 4);
    const Anchor anchor = loss.anchors[loss.mask[prediction.anchor_index]];
    const auto encode_center = [&](float center, int cell) {
      const float probability = (center * static_cast<float>(loss.head.grid_w) - static_cast<float>(cell) + .5F) / 2;
      return std::log(probability / (1 - probability));
    };
    std::ranges::copy(
        std::array{encode_center(box_near_cell_corner.x, prediction.x),
                   encode_center(box_near_cell_corner.y, prediction.y),
                   std::log(64 * box_near_cell_corner.w / anchor.w), std::log(64 * box_near_cell_corner.h / anchor.h)},
        raw);
    EXPECT_NEAR(assign_label(loss, prediction).iou, 1, 1e-4);
    promoted_count += assign_label(loss, prediction).is_positive ? 1 : 0;
    std::ranges::copy(original, raw);
  });
  EXPECT_EQ(promoted_count, 3);
}

TEST(Recipe, UsesMosaicUnlessTheCfgDeclinesIt) {
  const auto uses_mosaic = [](std::string_view net_options) {
    Graph graph = parse_inline_cfg(
        std::format("[net] width=1 height=1 channels=1 {} [conv] filters=6 [yolo] classes=1", net_options));
    apply_recipe(graph, Recipe::nightjar);
    return graph.training_config.augment.mosaic;
  };
  EXPECT_TRUE(uses_mosaic(""));
  EXPECT_FALSE(uses_mosaic("mosaic=0"));
  EXPECT_FALSE(uses_mosaic("mixup=1"));
}

TEST(HeadTransfer, CopiesTheBoxAndObjectnessRowsAndTheClassesWhoseNamesMatch) {
  const auto make_graph = [](int class_count) {
    return parse_inline_cfg(std::format("[net] width=1 height=1 channels=1 [conv] filters={} [yolo] num=2 classes={}",
                                        2 * (5 + class_count), class_count));
  };
  std::vector<float> source_values(make_graph(3).parameter_count);
  std::ranges::generate(source_values, [next_value = 0.F]() mutable { return next_value++; });
  const TemporaryDirectory directory;
  const Path path = directory.get_path() / "source.weights";
  write_weights(path, source_values, 0);

  const Graph graph = make_graph(2);
  EXPECT_EQ(infer_class_count(graph, path), 3);
  const std::vector<int> source_class_ids =
      match_class_names(std::vector<std::string>{"Dog", "fox"}, std::vector<std::string>{"cat", "owl", "dog"});
  Weights weights{.values = std::vector<float>(graph.parameter_count, -1)};
  transfer_heads(graph, path, 3, source_class_ids, weights);
  EXPECT_EQ(weights.values, (std::vector<float>{0,  1,  2,  3,  4,  7,  -1, 8,  9,  10, 11, 12, 15, -1,  // biases
                                                16, 17, 18, 19, 20, 23, -1, 24, 25, 26, 27, 28, 31, -1}));
}

}  // namespace
}  // namespace nightjar::test
