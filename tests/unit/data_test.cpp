#include <algorithm>
#include <cmath>
#include <set>

#include "data/data_file.hpp"
#include "data/labels.hpp"
#include "data/loader.hpp"
#include "image/canvas.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Labels, PathsFollowDarknetCocoVocAndUltralyticsLayouts) {
  EXPECT_THAT(get_label_path_candidates("a/b.jpg.rf.1.JPG"), ElementsAre("a/b.jpg.rf.1.txt"));
  EXPECT_THAT(get_label_path_candidates("/c/images/val2017/b.jpg"),
              ElementsAre("/c/labels/val2017/b.txt", "/c/images/val2017/b.txt"));
  EXPECT_THAT(get_label_path_candidates("voc/JPEGImages/b.png"),
              ElementsAre("voc/labels/b.txt", "voc/JPEGImages/b.txt"));
  EXPECT_THAT(get_label_path_candidates("images/train/b.jpg"), ElementsAre("images/train/b.txt", "labels/train/b.txt"));
}

TEST(Labels, ParserAcceptsCommonFormatsAndReportsErrors) {
  TemporaryDirectory directory;
  const auto parse_label_text = [&](std::string_view text) {
    return read_labels(directory.create_file("l.txt", text), 2);
  };
  const auto get_issue_message = [&](std::string_view text) { return parse_label_text(text).issues.at(0).message; };
  const std::vector<GroundTruth> targets = parse_label_text("\r\n1.0\t0,5 5e-1  .25 1.002 \r\n0 .5 .5 0 .1").targets;
  ASSERT_EQ(targets.size(), 1);
  EXPECT_EQ(targets[0].class_id, 1);
  EXPECT_EQ(targets[0].box.x + targets[0].box.y + targets[0].box.w, 1.25F);
  EXPECT_THAT(get_issue_message("\n2 .5 .5 .1 .1"), HasSubstr("l.txt:2: class 2 is outside the range 0 to 1"));
  EXPECT_THAT(get_issue_message("0 120 80 30 30"), HasSubstr("pixels"));
  EXPECT_THAT(get_issue_message("0 .1 .1 .2 .1 .2 .2"), HasSubstr("polygons"));
  EXPECT_THAT(get_issue_message("0 nan .5 .1 .1"), HasSubstr("'nan' is not a number"));
}

TEST(Augmenter, ClassWeightsMatchTheirFractionOfTheImage) {
  for (const std::string_view net_options : {"angle=30 aspect=.75", "mixup=1", "cutmix=1", "mosaic=1"})
    for (int seed = 0; seed < 20; ++seed) {
      const Graph graph = parse_inline_cfg(
          std::format("[net] width=24 height=16 channels=3 {} [connected] output=2 [softmax]", net_options));
      Random random(seed);
      const auto sample_source_image = [&] {
        const int is_white = random.sample_index(2);
        return LabeledImage{.decoded = std::make_shared<DecodedImage>(Image(50, 40, 3, 255 * is_white)),
                            .class_id = is_white};
      };
      const Sample sample = Augmenter(graph).plan_sample(graph.input_shape, sample_source_image, random).render();
      std::array<double, 2> class_weights{};
      for (const ClassTarget& target : sample.class_targets) class_weights[target.class_id] += target.weight;
      EXPECT_NEAR(class_weights[0] + class_weights[1], 1, 1e-6) << net_options;
      EXPECT_NEAR(std::ranges::fold_left(sample.image.bytes, 0., std::plus{}) / (255 * 24 * 16 * 3), class_weights[1],
                  .01)
          << net_options;
    }
}

TEST(DataFile, ResolvesPathsAndValidatesClassNames) {
  TemporaryDirectory directory;
  directory.create_file("my set/#1.names", "cat\n\ndog\n\n");
  DataFile data_file(
      directory.create_file("a.data", "Names = \"my set\\#1.names\" # comment\nvalid=absent.txt\t; comment"),
      ignore_warning);
  EXPECT_THAT(data_file.read_class_names(2), ElementsAre("cat", "dog"));
  EXPECT_THAT(data_file.read_class_names(3), ElementsAre("cat", "", "dog"));
  EXPECT_THAT(capture_error_message([&] { data_file.read_class_names(4); }),
              HasSubstr("has 2 names, but the cfg has classes=4"));
  EXPECT_THAT(capture_error_message([&] { data_file.get_input_path("valid"); }),
              HasSubstr("a.data:2: cannot find 'absent.txt'"));
  EXPECT_THAT(capture_error_message([&] { DataFile(directory.create_file("b.data", "vaild=x"), ignore_warning); }),
              HasSubstr("did you mean valid?"));
}

Graph make_detector_graph(std::string_view net_options, std::string_view head_options = "") {
  return parse_inline_cfg(std::format("[net] width=96 height=64 channels=3 {} [conv] filters=6 [yolo] classes=1 {}",
                                      net_options, head_options));
}

/// A black image with one labeled white rectangle.
LabeledImage make_white_object_image() {
  static constexpr GroundTruth target{.box = {.x = .35F, .y = .4F, .w = .3F, .h = .2F}};
  Image image(100, 200, 3);
  Canvas(image).fill_rect({.x = 20, .y = 60, .w = 30, .h = 40}, {255, 255, 255});
  return {.decoded = std::make_shared<DecodedImage>(image), .targets = std::span(&target, 1)};
}

/// Counts dark pixels more than 1 pixel inside a box, and bright pixels more than 1 pixel outside all boxes.
int count_mislabeled_pixels(const Sample& sample) {
  int mislabeled_count = 0;
  for (int y = 0; y < sample.image.h; ++y)
    for (int x = 0; x < sample.image.w; ++x) {
      float signed_distance = -1e9F;
      for (const auto& [box, class_id] : sample.targets)
        signed_distance =
            std::max(signed_distance, std::min(box.w * 48 - std::abs(static_cast<float>(x) + .5F - box.x * 96),
                                               box.h * 32 - std::abs(static_cast<float>(y) + .5F - box.y * 64)));
      const bool is_bright = *sample.image.at(x, y) > 100;
      mislabeled_count += (signed_distance > 1 && !is_bright) || (signed_distance < -1 && is_bright) ? 1 : 0;
    }
  return mislabeled_count;
}

TEST(Augmenter, BoxesStayAlignedWithTheirObjects) {
  for (const std::string_view net_options :
       {"", "letter_box=1", "mosaic=1", "mosaic=1 letter_box=1", "mosaic=1 mosaic_bound=1", "mixup=1",
        "hue=.3 saturation=2 exposure=1.5", "gaussian_noise=10", "flip_vertical=1", "mosaic=1 flip_vertical=1"}) {
    const Graph graph = make_detector_graph(net_options, "jitter=.3 resize=1.5");
    std::size_t max_target_count = 0;
    for (int seed = 0; seed < 100; ++seed) {
      Random random(seed);
      const Sample sample = Augmenter(graph).plan_sample(graph.input_shape, make_white_object_image, random).render();
      // An object less than one pixel wide is visible but has no label.
      EXPECT_LE(count_mislabeled_pixels(sample), 32) << net_options << ", seed " << seed;
      max_target_count = std::max(max_target_count, sample.targets.size());
    }
    const bool combines_images = net_options.starts_with("m");  // mosaic or mixup
    EXPECT_EQ(max_target_count > 1, combines_images) << net_options;
  }
}

/// A black image with one labeled white ellipse.
LabeledImage make_white_ellipse_image() {
  static constexpr GroundTruth target{.box = {.x = .45F, .y = .55F, .w = .3F, .h = .2F}};
  Image image(200, 200, 3);
  for (int y = 0; y < image.h; ++y)
    for (int x = 0; x < image.w; ++x)
      if (std::hypot((x + .5 - 90) / 30, (y + .5 - 110) / 20) < 1) std::fill_n(image.at(x, y), 3, 255);
  return {.decoded = std::make_shared<DecodedImage>(image), .targets = std::span(&target, 1)};
}

TEST(Augmenter, RotatedAndShearedBoxesEncloseAnEllipseTightly) {
  for (const std::string_view net_options : {"rotation=180", "shear=30", "rotation=40 shear=10 flip_vertical=1"}) {
    const Graph graph = make_detector_graph(net_options, "jitter=0");
    std::set<long> box_heights;
    for (int seed = 0; seed < 20; ++seed) {
      Random random(seed);
      const Sample sample = Augmenter(graph).plan_sample(graph.input_shape, make_white_ellipse_image, random).render();
      std::set<int> columns;
      std::set<int> rows;
      for (int y = 0; y < sample.image.h; ++y)
        for (int x = 0; x < sample.image.w; ++x)
          if (*sample.image.at(x, y) > 100) {
            columns.insert(x);
            rows.insert(y);
          }
      const Box box = sample.targets.at(0).box;
      EXPECT_THAT((std::array{box.get_left() * 96, box.get_right() * 96, box.get_top() * 64, box.get_bottom() * 64}),
                  testing::Pointwise(testing::FloatNear(1.2F), std::array{*columns.begin(), *columns.rbegin() + 1,
                                                                          *rows.begin(), *rows.rbegin() + 1}))
          << net_options << ", seed " << seed;
      box_heights.insert(std::lround(box.h * 64));
    }
    EXPECT_GT(box_heights.size(), 3) << net_options;
  }
}

TEST(Augmenter, VerticalFlipMirrorsHalfOfTheSamples) {
  const Graph graph = make_detector_graph("flip_vertical=1", "jitter=0");
  std::set<long> box_centers;
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    box_centers.insert(std::lround(
        100 * Augmenter(graph).plan_sample(graph.input_shape, make_white_object_image, random).targets.at(0).box.y));
  }
  EXPECT_THAT(box_centers, ElementsAre(40, 60));
}

TEST(Augmenter, LetterboxPreservesTheAspectRatioAndFlipMirrorsBoxes) {
  const Graph graph = make_detector_graph("letter_box=1", "jitter=0");
  std::set<long> box_centers;
  for (int seed = 0; seed < 20; ++seed) {
    Random random(seed);
    const Box box =
        Augmenter(graph).plan_sample(graph.input_shape, make_white_object_image, random).render().targets.at(0).box;
    EXPECT_NEAR(box.w * 96 / (box.h * 64), .75, 1e-4);
    box_centers.insert(std::lround(box.x * 100));
  }
  EXPECT_THAT(box_centers, ElementsAre(45, 55));
}

TEST(Augmenter, BlursRandomlyAndTruncatesLabelsToMax) {
  const Graph graph = make_detector_graph("flip=0 blur=1 mixup=1", "jitter=0 max=1");
  std::set<std::vector<std::uint8_t>> images;
  for (int seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const Sample sample = Augmenter(graph).plan_sample(graph.input_shape, make_white_object_image, random).render();
    EXPECT_EQ(sample.targets.size(), 1);
    EXPECT_EQ(*sample.image.at(21, 21), 255);  // only the background is blurred
    images.insert(sample.image.bytes);
  }
  EXPECT_EQ(images.size(), 2);
}

TEST(ColorJitter, MatchesHsvAdjustment) {
  const auto apply_jitter = [](Color color, ColorJitter jitter) {
    Image pixel(1, 1, 3);
    Canvas(pixel).fill_rect({.w = 1, .h = 1}, color);
    const DecodedImage source(pixel);
    return render_plan({.warps = {make_warp(source, {}, jitter, {.w = 1, .h = 1})}, .warp_count = 1}, {},
                       {.c = 3, .h = 1, .w = 1})
        .bytes;
  };
  EXPECT_THAT(apply_jitter({200, 100, 50}, {.exposure = .5F}), ElementsAre(100, 50, 25));
  EXPECT_THAT(apply_jitter({50, 200, 100}, {.saturation = 0}), ElementsAre(200, 200, 200));
  EXPECT_THAT(apply_jitter({100, 50, 200}, {.exposure = 2}), ElementsAre(128, 64, 255));
  EXPECT_THAT(apply_jitter({255, 0, 0}, {.hue = 60.F / 179}), ElementsAre(0, 255, 0));
  EXPECT_THAT(apply_jitter({255, 0, 0}, {.hue = -.2F}), ElementsAre(255, 0, 0));
}

class SmallDataset : public testing::Test {
 protected:
  SmallDataset() {
    for (int i = 0; i < 5; ++i) {
      write_image(directory_.get_path() / std::format("{}.png", i), Image(20, 10, 3, 50 * i));
      directory_.create_file(std::format("{}.txt", i), "0 .5 .5 .5 .5");
    }
    dataset_ = read_dataset(directory_.get_path(), {.class_count = 1, .thread_count = 2, .warn = ignore_warning});
  }

  std::vector<std::vector<std::uint8_t>> load_samples(const Graph& graph, int thread_count, std::size_t cache_bytes,
                                                      int first_iteration = 0) {
    DataLoader loader(dataset_, graph,
                      {.seed = 3,
                       .thread_count = thread_count,
                       .cache_bytes = cache_bytes,
                       .first_iteration = first_iteration,
                       .end_iteration = 4,
                       .batch_size = 5,
                       .get_input_shape = [&](int /*iteration*/) { return graph.input_shape; }},
                      [&](std::string_view message) { warnings_.emplace_back(message); });
    std::vector<std::vector<std::uint8_t>> images;
    for (const PlannedSample& sample : loader.get_next_samples(20 - 5 * first_iteration))
      images.push_back(sample.render().image.bytes);
    return images;
  }

  TemporaryDirectory directory_;
  Dataset dataset_;
  std::vector<std::string> warnings_;
};

TEST_F(SmallDataset, SamplesAreIndependentOfThreadCountCacheSizeAndFirstIteration) {
  const Graph graph = make_detector_graph("mosaic=1 exposure=1.5");
  const auto expected = load_samples(graph, 1, 0);
  EXPECT_EQ(load_samples(graph, 4, 1 << 20), expected);
  EXPECT_EQ(load_samples(graph, 2, 1000, 3), std::vector(expected.begin() + 15, expected.end()));
}

TEST_F(SmallDataset, LoadsEachImageOncePerEpoch) {
  const auto images = load_samples(make_detector_graph(""), 2, 0);
  for (auto epoch_begin = images.begin(); epoch_begin != images.end(); epoch_begin += 5)
    EXPECT_EQ(std::set(epoch_begin, epoch_begin + 5).size(), 5);
}

TEST_F(SmallDataset, SkipsAndReportsAnImageThatBecomesUnreadable) {
  directory_.create_file("2.png", "");
  EXPECT_EQ(load_samples(make_detector_graph(""), 2, 0).size(), 20);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("2.png: the file is empty")));
}

TEST_F(SmallDataset, CacheStaysWithinItsByteLimit) {
  ImageCache cache(dataset_.image_paths, {.capacity_bytes = 1500});
  for (int i = 0; i < 5; ++i) EXPECT_EQ(cache.get_image(i)->image.bytes[0], 50 * i);
  EXPECT_EQ(cache.get_used_bytes(), 2 * (600 + SourceImage::tail_padding_bytes));
  EXPECT_EQ(cache.get_image(1), cache.get_image(1));
}

}  // namespace
}  // namespace nightjar::test
