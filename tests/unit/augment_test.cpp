#include <algorithm>
#include <cmath>
#include <set>

#include "benchmark/loader_benchmark.hpp"
#include "data/loader.hpp"
#include "noise_dataset.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

Graph make_mosaic_graph(std::string_view head_options = "") {
  return parse_inline_cfg(std::format(
      "[net] width=16 height=8 channels=3 mosaic=1 hue=.1 [conv] filters=6 [yolo] classes=1 {}", head_options));
}

/// Each value is 10 * y + x.
DecodedImage make_gradient_image(int w, int h) {
  Image image(w, h, 1);
  for (int i = 0; i < w * h; ++i) image.bytes[i] = 10 * (i / w) + i % w;
  return DecodedImage(image);
}

TEST(AugmentationPlan, WarpInterpolatesFlipsAndPadsWithTheMeanColor) {
  const DecodedImage source = make_gradient_image(3, 2);
  EXPECT_THAT(warp_affine(source, {}, {.c = 1, .h = 2, .w = 3}).bytes, testing::ElementsAre(0, 1, 2, 10, 11, 12));
  EXPECT_THAT(warp_affine(source, {.x_origin = 4, .x_scale = -1, .y_origin = .5F}, {.c = 1, .h = 1, .w = 5}).bytes,
              testing::ElementsAre(6, 7, 6, 5, 6));
  EXPECT_THAT(warp_affine(source, {.x_origin = 2, .y_scale = .4F}, {.c = 1, .h = 6, .w = 1}).bytes,
              testing::ElementsAre(2, 3, 7, 11, 12, 6));
}

TEST(AugmentationPlan, BlurIsGaussianAndNoiseIsAClippedNormal) {
  Image impulse(5, 1, 1);
  impulse.bytes[2] = 255;
  const DecodedImage source(impulse);
  AugmentationPlan plan{.warps = {make_warp(source, {}, {}, {.w = 5, .h = 1})}, .warp_count = 1, .blur_radius = 1};
  // Sigma is 0.8, so the weights are 0.239, 0.522 and 0.239.
  EXPECT_THAT(render_plan(plan, {}, {.c = 1, .h = 1, .w = 5}).bytes, testing::ElementsAre(0, 61, 133, 61, 0));

  const DecodedImage black(Image(1, 1, 3));
  plan = {.warps = {make_warp(black, {}, {}, {.w = 100, .h = 100})}, .warp_count = 1, .noise_sigma = 40};
  double mean = 0;
  double mean_square = 0;
  for (const double value : render_plan(plan, {}, {.c = 3, .h = 100, .w = 100}).bytes) {
    mean += value / 30000;
    mean_square += value * value / 30000;
  }
  EXPECT_NEAR(mean, 40 / std::sqrt(2 * std::numbers::pi), .6);
  EXPECT_NEAR(mean_square, 40 * 40 / 2., 30);
}

TEST(AugmentationPlan, ClassifierCropIsARotationAboutTheCenter) {
  const Graph graph = parse_inline_cfg(
      "[net] width=8 height=8 channels=1 angle=180 min_crop=8 max_crop=8 [connected] output=2 [softmax]");
  const auto source = std::make_shared<DecodedImage>(make_gradient_image(8, 8));
  std::set<int> x_gradients;
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    const auto load_source = [&] { return LabeledImage{.decoded = source}; };
    const Image image = Augmenter(graph).plan_sample(graph.input_shape, load_source, random).render().image;
    const int x_gradient = *image.at(5, 2) - *image.at(2, 2);
    EXPECT_NEAR(std::hypot(x_gradient, *image.at(2, 5) - *image.at(2, 2)), 3 * std::hypot(10, 1), 1.5);
    EXPECT_NEAR(*image.at(2, 2) + *image.at(5, 5), 77, 1);
    x_gradients.insert(x_gradient);
  }
  EXPECT_GT(x_gradients.size(), 10);
}

TEST(ImageCache, StoresImagesNoLargerThanTheStrongestZoomNeeds) {
  EXPECT_EQ(Augmenter(make_mosaic_graph("jitter=0")).get_min_source_side({.h = 8, .w = 16}), 16);
  EXPECT_EQ(Augmenter(make_mosaic_graph("jitter=.25")).get_min_source_side({.h = 8, .w = 16}), 32);
  EXPECT_EQ(Augmenter(make_mosaic_graph("jitter=.3 resize=1.5")).get_min_source_side({.h = 8, .w = 16}), 40);

  const TemporaryDirectory directory;
  Image image(320, 240, 3);
  for (int y = 0; y < image.h; ++y) std::fill_n(image.at(160, y), 3 * 160, 200);
  const std::vector paths{directory.get_path() / "a.jpg", directory.get_path() / "a.png"};
  for (const Path& path : paths) write_image(path, image);
  for (const auto [min_side, jpeg_height, png_height] :
       {std::array{121, 240, 240}, {120, 120, 120}, {70, 90, 80}, {30, 30, 30}, {10, 10, 10}}) {
    ImageCache cache(paths, {.min_side = min_side});
    for (const int index : {0, 1}) {
      const Image stored = cache.get_image(index)->image;
      EXPECT_EQ(stored.h, index == 0 ? jpeg_height : png_height) << min_side;
      EXPECT_EQ(stored.w, ceil_div(4 * stored.h, 3));
      const int center_x = stored.w / 2;
      EXPECT_NEAR(*stored.at(center_x - 2, stored.h - 1), 0, 2);
      EXPECT_NEAR(*stored.at(center_x + 1, stored.h - 1), 200, 2);
    }
  }
}

TEST(LoaderBenchmark, CachedSampleIsCheaperThanOneThatIsDecoded) {
  const TemporaryDirectory directory;
  const LoaderBenchmarkResult result =
      benchmark_loader(make_mosaic_graph(), write_noise_dataset(directory.get_path(), 4, 128).image_paths,
                       /*thread_count=*/1, /*duration_seconds=*/0, ignore_warning);
  EXPECT_GT(result.gpu_cached_seconds, 0);
  EXPECT_LT(result.gpu_cached_seconds, result.decode_seconds);
  EXPECT_LT(result.gpu_cached_seconds, result.gpu_first_epoch_seconds);
  EXPECT_LT(result.cpu_cached_seconds, result.gpu_uncached_seconds);
}

class MosaicLoader : public testing::Test {
 protected:
  static constexpr int batch_size = 64, step_count = 12;

  MosaicLoader() {
    const Dataset files = write_noise_dataset(directory_.get_path(), 7, 12);
    for (int i = 0; i < batch_size * step_count; ++i) {
      dataset_.image_paths.push_back(files.image_paths[i % files.size()]);
      dataset_.targets.push_back(files.targets[i % files.size()]);
    }
  }

  std::vector<PlannedSample> load_shard(DataLoaderOptions options) {
    options.end_iteration = step_count;
    options.batch_size = batch_size;
    options.get_input_shape = [&](int /*iteration*/) { return graph_.input_shape; };
    return DataLoader(dataset_, graph_, options, ignore_warning)
        .get_next_samples((step_count - options.first_iteration) * options.shard_size);
  }

  TemporaryDirectory directory_;
  Dataset dataset_;
  Graph graph_ = make_mosaic_graph();
};

TEST_F(MosaicLoader, SamplesAreIndependentOfShardCacheSizeAndFirstIteration) {
  const auto expected = load_shard({.cache_bytes = 1 << 20, .shard_size = batch_size});
  const auto shard = load_shard({.thread_count = 3, .first_iteration = 2, .shard_offset = 40, .shard_size = 10});
  for (int i = 0; i < std::ssize(shard); ++i)
    ASSERT_EQ(shard[i].render().image.bytes, expected[(2 + i / 10) * batch_size + 40 + i % 10].render().image.bytes);
}

TEST_F(MosaicLoader, MosaicEndsAtTheRequestedIteration) {
  const auto samples =
      load_shard({.shard_size = batch_size, .allows_mixing = [](int iteration) { return iteration < 2; }});
  const auto is_mosaic = [](const PlannedSample& sample) { return sample.sources.size() > 1; };
  EXPECT_TRUE(std::ranges::any_of(std::span(samples).subspan(batch_size, batch_size), is_mosaic));
  EXPECT_TRUE(std::ranges::none_of(std::span(samples).subspan(Index{2} * batch_size), is_mosaic));
}

TEST_F(MosaicLoader, SampleCostsAboutOneDecodeWithoutACacheOnAnyShard) {
  for (const int shard_size : {batch_size, 16}) {
    const auto samples = load_shard({.shard_offset = batch_size - shard_size, .shard_size = shard_size});
    std::set<const DecodedImage*> decoded_images;  // `samples` keeps them alive, so each address is one decode
    std::size_t source_count = 0;
    for (const PlannedSample& sample : samples) {
      std::set<int> indices;
      for (const LabeledImage& source : sample.sources) {
        decoded_images.insert(source.decoded.get());
        indices.insert(source.index);
      }
      EXPECT_EQ(indices.size(), sample.sources.size());
      source_count += indices.size();
    }
    EXPECT_GT(source_count, 2 * samples.size());
    // Only the first steps, whose partners are decoded ahead of their order, repeat a few decodes.
    EXPECT_LT(decoded_images.size(), samples.size() * 11 / 10);
  }
}

}  // namespace
}  // namespace nightjar::test
