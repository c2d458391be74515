#include <algorithm>

#include "data/augment.hpp"
#include "detect/tile_merge.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

constexpr Shape tile_input_shape{.c = 3, .h = 96, .w = 128};

bool contains_rect(const Rect& outer, const Rect& inner) {
  return inner.x >= outer.x && inner.y >= outer.y && inner.x + inner.w <= outer.x + outer.w &&
         inner.y + inner.h <= outer.y + outer.h;
}

/// What a perfect detector reports for `object` in `tile`: its visible part, with a score that grows with that part.
Detections detect_visible_part(const Rect& object, const Rect& tile) {
  const auto normalize = [](int position, int start, int length) {
    return std::clamp(static_cast<float>(position - start) / static_cast<float>(length), 0.F, 1.F);
  };
  const Box box =
      Box::from_edges(normalize(object.x, tile.x, tile.w), normalize(object.y, tile.y, tile.h),
                      normalize(object.x + object.w, tile.x, tile.w), normalize(object.y + object.h, tile.y, tile.h));
  const float fraction = box.w * box.h * static_cast<float>(tile.w * tile.h) / static_cast<float>(object.w * object.h);
  if (fraction < .05F) return {};
  return {.candidates = {{.box = box}}, .scores = {{.class_id = 1, .value = .5F + .4F * fraction}}};
}

TEST(TileLayout, CoversTheImageAtEachLevelAndGrowsLinearly) {
  for (const auto& [w, h] : {std::pair(1, 1), {128, 96}, {129, 40}, {50, 700}, {1000, 750}, {4000, 3000}}) {
    const std::vector<Tile> tiles = compute_tile_layout(w, h, tile_input_shape, Tiling::multi_scale);
    EXPECT_THAT(tiles.back().rect, testing::FieldsAre(0, 0, w, h));
    EXPECT_LE(tiles.size(), 3 * ceil_div(w, 128) * ceil_div(h, 96));
    for (const Tile& tile : tiles) EXPECT_TRUE(contains_rect({.w = w, .h = h}, tile.rect));
    Random random(1);
    for (int i = 0; i < 200; ++i) {
      Rect object{.w = std::min(w, 128 / 4), .h = std::min(h, 96 / 4)};
      object.x = random.sample_index(w - object.w + 1);
      object.y = random.sample_index(h - object.h + 1);
      EXPECT_TRUE(std::ranges::any_of(
          tiles, [&](const Tile& tile) { return tile.min_box_w == 0 && contains_rect(tile.rect, object); }));
    }
  }
}

TEST(TileMerge, AnObjectOfAnySizeAndPositionGetsOneWholeBox) {
  constexpr int w = 700;
  constexpr int h = 500;
  Random random(1);
  // Without the coarser levels, a box must be assembled from its parts.
  for (const Tiling tiling : {Tiling::multi_scale, Tiling::single_scale})
    for (int i = 0; i < 300; ++i) {
      const std::vector<Tile> tiles = compute_tile_layout(w, h, tile_input_shape, tiling);
      const int max_side = tiling == Tiling::multi_scale ? 300 : 90;
      Rect object{.w = 8 + random.sample_index(max_side), .h = 8 + random.sample_index(max_side)};
      object.x = random.sample_index(w - object.w);
      object.y = random.sample_index(h - object.h);
      std::vector<Detections> tile_detections;
      tile_detections.reserve(tiles.size());
      for (const Tile& tile : tiles) tile_detections.push_back(detect_visible_part(object, tile.rect));
      const Detections merged = merge_tile_detections(tiles, tile_detections, w, h, 0, {});
      ASSERT_EQ(merged.scores.size(), 1) << i;
      EXPECT_GT(compute_iou(merged.get_box(merged.scores[0]),
                            detect_visible_part(object, {.w = w, .h = h}).candidates[0].box),
                .85)
          << i;
    }
}

TEST(TileMerge, NeighborsAndOtherClassesStaySeparate) {
  const std::vector<Tile> tiles{{.rect = {.w = 100, .h = 100}}, {.rect = {.x = 60, .w = 100, .h = 100}}};
  const Rect object{.x = 70, .y = 10, .w = 20, .h = 20};
  std::vector tile_detections{detect_visible_part(object, tiles[0].rect),
                              detect_visible_part({.x = 70, .y = 25, .w = 20, .h = 20}, tiles[1].rect)};
  EXPECT_EQ(merge_tile_detections(tiles, tile_detections, 160, 100, 0, {}).scores.size(), 2);
  tile_detections[1] = detect_visible_part(object, tiles[1].rect);
  tile_detections[1].scores[0].class_id = 0;
  EXPECT_EQ(merge_tile_detections(tiles, tile_detections, 160, 100, 0, {}).scores.size(), 2);
  EXPECT_EQ(merge_tile_detections(tiles, tile_detections, 160, 100, 0, {.is_class_agnostic = true}).scores.size(), 1);
}

TEST(TileTraining, SamplesKeepTheImageResolutionAndMostContainAnObject) {
  const Graph graph =
      parse_inline_cfg("[net] width=32 height=32 channels=1 tile=1 [conv] filters=6 [yolo] classes=1 jitter=0");
  Image image(1000, 500, 1);
  for (int y = 100; y < 104; ++y) std::fill_n(image.at(700, y), 6, 255);
  const std::vector<GroundTruth> targets{{.box = {.x = .703F, .y = .204F, .w = .006F, .h = .008F}}};
  const auto source = std::make_shared<DecodedImage>(image);
  EXPECT_EQ(Augmenter(graph).get_min_source_side(graph.input_shape), 0);
  int object_count = 0;
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    const auto load_source = [&] { return LabeledImage{.decoded = source, .targets = targets}; };
    const Sample sample = Augmenter(graph).plan_sample(graph.input_shape, load_source, random).render();
    const float box_area = sample.targets.empty() ? 0 : sample.targets[0].box.w * sample.targets[0].box.h * 32 * 32;
    EXPECT_NEAR(std::ranges::count(sample.image.bytes, 255), box_area, .01);
    object_count += std::abs(box_area - 24) < .01 ? 1 : 0;
  }
  EXPECT_THAT(object_count, testing::AllOf(testing::Gt(40), testing::Lt(80)));
}

}  // namespace
}  // namespace nightjar::test
