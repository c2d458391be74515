#include "detect/annotate.hpp"
#include "eval/report.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

/// Counts the non-black pixels in column `x`.
int count_drawn_pixels(const Image& image, int x) {
  int count = 0;
  for (int y = 0; y < image.h; ++y) count += image.at(x, y)[0] + image.at(x, y)[1] + image.at(x, y)[2] > 0 ? 1 : 0;
  return count;
}

TEST(Annotate, LimitsLineWidthAndLabelHeightByTheBoxSize) {
  const auto draw_box = [](float box_size) {
    const Annotation annotation{.box = Box::from_edges(.25F, .25F, .25F + box_size / 4000, .25F + box_size / 4000),
                                .label = " "};
    return draw_annotations(Image(4000, 4000, 3), std::span(&annotation, 1));
  };
  // A column just inside the left edge of the box crosses the label and the top and bottom lines.
  EXPECT_EQ(count_drawn_pixels(draw_box(125), 1007), 125 / 5 + 2 * (125 / 20));
  EXPECT_EQ(count_drawn_pixels(draw_box(2000), 1017), 4000 / 36 + 2 * (4000 / 250));
}

TEST(ErrorAnalysisReport, MarksASecondDetectionOfAnObjectAsDuplicate) {
  const TemporaryDirectory directory;
  const Box box{.x = .5F, .y = .5F, .w = .4F, .h = .5F};
  const Dataset dataset{.image_paths = {directory.get_path() / "a.png"}, .targets = {{{.box = box}}}};
  write_image(dataset.image_paths[0], Image(64, 64, 3));
  const Detections detections{.candidates = {{.box = box}, {.box = {.x = .5F, .y = .5F, .w = .4F, .h = .4F}}},
                              .scores = {{.candidate_index = 0, .value = .9F}, {.candidate_index = 1, .value = .6F}}};
  const std::vector<std::string> class_names{"cat"};
  ErrorAnalysisReport report(dataset, class_names, {});
  report.add_image(0, detections);
  MeanApAccumulator accumulator(1, {});
  accumulator.add_image(detections, dataset.targets[0]);
  EXPECT_THAT(report.render_html("", accumulator.compute_metrics(), accumulator),
              testing::HasSubstr("<b>duplicate</b><br>Ground truth: cat<br>Prediction: cat 60%<br>IoU 0.80<br>"));
}

}  // namespace
}  // namespace nightjar::test
