#include "data/class_matcher.hpp"
#include "data/directory_walk.hpp"
#include "data/labels.hpp"
#include "eval/coco_categories.hpp"
#include "eval/coco_results.hpp"
#include "eval/metrics.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(DirectoryWalk, FollowsLinksAndVisitsEachDirectoryOnce) {
  TemporaryDirectory directory;
  for (const char* name : {".root/z/2", ".root/z/1", ".root/.cache/3", ".root/.4", ".root/skip/5", "pool/6", "other/7"})
    directory.create_file(name, "");
  const Path root = directory.get_path() / ".root";
  for (const auto& [link, target] : {std::pair("alias", "z"),
                                     {"self", "."},
                                     {"z/up", "../.."},
                                     {"b", "../pool"},
                                     {"c", "../pool"},
                                     {"broken", "absent"},
                                     {"loop", "loop"}})
    std::filesystem::create_symlink(target, root / link);
  EXPECT_THAT(list_files_recursively(root, [](const Path& path) { return path.filename() == "skip"; }),
              ElementsAre(root / "b/6", root / "broken", root / "loop", root / "z/1", root / "z/2"));
  EXPECT_THAT([&] { list_files_recursively(root / "absent"); },
              testing::ThrowsMessage<Error>(HasSubstr("absent: cannot read this directory")));
}

TEST(LabelFiles, BoxesOutsideTheImageAreSkipped) {
  TemporaryDirectory directory;
  const Labels labels = read_labels(
      directory.create_file("a.txt", "0 -.05 .5 .2 .2\n0 1.07 .5 .14 .2\n0 .5 -.03 .2 .06\n0 .5 1.1 .2 .1\n"), 1);
  ASSERT_EQ(labels.targets.size(), 1);
  EXPECT_EQ(labels.targets[0].box.x, -.05F);
  ASSERT_EQ(labels.issues.size(), 3);
  EXPECT_THAT(labels.issues[2].message, HasSubstr("a.txt:4: this box lies outside the image"));
  EXPECT_THAT(read_labels(directory.create_file("b.txt", "1 .5 .5 .1 .1"), 1).issues.at(0).message,
              HasSubstr("the only class is 0"));
}

/// Returns the label of paths[0], or the error message.
std::string infer_first_label(const std::vector<std::string>& labels, const std::vector<Path>& paths) {
  const auto class_id = ClassMatcher(labels, paths).infer_class(paths[0]);
  return class_id ? labels[*class_id] : class_id.error().message;
}

TEST(ClassMatcher, SelectsTheDelimitedLabelWithTheHighestPriority) {
  const std::vector<std::string> labels{"cat", "dog", "hotdog", "hot dog", "1", "ab", "AB", "/fox/"};
  for (const auto& [path, label] : {std::pair("location/dog/1.jpg", "dog"),
                                    {"location/77_hotdog.png", "hotdog"},
                                    {"all/1/cat.png", "1"},
                                    {"all/dog17.png", "dog"},
                                    {"cat/Dog/x.png", "dog"},
                                    {"cat/x/DOG_7.png", "dog"},
                                    {"all/Cat_dog.png", "dog"},
                                    {"all/Hot dog_7.png", "hot dog"},
                                    {"AB/x.png", "AB"},
                                    {"ab/x.png", "ab"},
                                    {"all/fox/x.png", "/fox/"}})
    EXPECT_EQ(infer_first_label(labels, {path, "elsewhere.png"}), label) << path;
  EXPECT_THAT(infer_first_label(labels, {"all/cat_and_dog.png"}), HasSubstr("both 'cat' and 'dog'"));
  EXPECT_THAT(infer_first_label(labels, {"Ab/x.png"}), HasSubstr("both 'ab' and 'AB'"));
  for (const char* path : {"education/bird/x.png", "all/17.png", "all/dogs/x.png", "all/catégorie/x.png"})
    EXPECT_THAT(infer_first_label(labels, {path}), HasSubstr("no label occurs"));
}

TEST(ClassMatcher, SearchesTheCommonDirectoryOnlyIfNoLabelIsBelowIt) {
  const std::vector<std::string> labels{"cat", "dog"};
  EXPECT_THAT(infer_first_label(labels, {"cat_set/bird/x.png", "", "cat_set/dog/x.png"}), HasSubstr("no label occurs"));
  EXPECT_EQ(infer_first_label(labels, {"valid/dog/a/x.png", "valid/dog/b/x.png"}), "dog");
}

TEST(CocoCategories, MatchExactlyAndThenAfterNormalization) {
  const CocoFile file{.categories = {{.id = "0", .name = "a"},
                                     {.id = "1", .name = "A"},
                                     {.id = "2", .name = "a"},
                                     {.id = "3", .name = "Potted plant"},
                                     {.id = "4", .name = "couch"}},
                      .annotations = {{.category_index = 2}}};
  const auto match_names = [&](const std::vector<std::string>& names) {
    return match_categories_by_name(file, names, "a.json");
  };
  EXPECT_THAT(match_names({"sofa", "pottedplant", "A", "a"}), testing::Optional(ElementsAre(4, 3, 1, 2)));
  EXPECT_EQ(match_names({"x", "y"}), std::nullopt);
  EXPECT_THAT([&] { match_names({"couch", "Couch", "x"}); },
              testing::ThrowsMessage<Error>(HasSubstr(R"(has no category for 2 classes: "Couch", "x")")));
}

TEST(CocoResults, UseTheClassNameOrElseTheCategoryId) {
  TemporaryDirectory directory;
  const CocoFile file{.images = {{.id = "7"}}, .categories = {{.id = "0", .name = "a"}, {.id = "5", .name = "b"}}};
  const auto read_results = [&](const std::string& text) {
    return read_coco_detections(directory.create_file("r.json", text), file, "a.json");
  };
  const auto format_results = [](const std::string& fields) {
    return R"([{"image_id": 7.0, "bbox": [1, 2, 3, "4"], "score": 0.5, "extra": [{}], )" + fields + "}]";
  };
  for (const char* fields :
       {R"("category_id": "5")", R"("category_id": 0, "class_name": "B")", R"("category_id": 2, "class_name": "x")"}) {
    const CocoResults results = read_results(format_results(fields));
    ASSERT_EQ(results.detections.size(), 1);
    EXPECT_EQ(results.detections[0].category_index, 1) << fields;
    EXPECT_EQ(results.detections[0].area, 12);
    EXPECT_EQ(results.is_matched_by_order, std::string_view(fields).contains('x'));
  }
  EXPECT_TRUE(read_results("[]").detections.empty());
  for (const auto& [text, message] :
       {std::pair<std::string, std::string>("{}", "must be a list"),
        {"[1]", "must be a list"},
        {"[{", "not valid JSON"},
        {"[{}]", "box number 1 needs a bbox"},
        {format_results(R"("category_id": 3)"), "the category_id '3'"},
        {format_results(R"("category_id": 3, "class_name": "x")"), "neither by name nor by count"}})
    EXPECT_THAT([&] { read_results(text); }, testing::ThrowsMessage<Error>(HasSubstr(message)));
}

TEST(MetricsText, NamesTheClassesWithoutGroundTruth) {
  const std::vector<std::string> names{"a", "b", "c"};
  DetectionMetrics metrics{.per_class = {{.ap = .5, .target_count = 2}, {}, {.target_count = 1}}};
  EXPECT_THAT(format_metrics(metrics, {}, names),
              HasSubstr("1 class without ground truth: b. The mean over the 2 classes with ground truth is 0.250000."));
  metrics.per_class[1].target_count = 1;
  EXPECT_THAT(format_metrics(metrics, {}, names), testing::Not(HasSubstr("ground truth")));
}

}  // namespace
}  // namespace nightjar::test
