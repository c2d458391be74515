#include <gtest/gtest.h>
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // RapidCheck uses std::aligned_storage
#include <rapidcheck/gtest.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <ranges>

#include "base/random.hpp"
#include "data/import/dataset_import.hpp"
#include "image/image.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

TEST(DatasetImport, AListEntryOutsideTheRootSelectsTheImageInsideWithTheSameName) {
  TemporaryDirectory directory;
  const std::string image = encode_png(Image(4, 4, 1));
  for (const std::string stem : {"set/a", "set/b", "set2/a"}) {
    directory.create_file(stem + ".png", image);
    directory.create_file(stem + ".txt", "0 .5 .5 .1 .1");
  }
  const Path root = std::filesystem::canonical(directory.get_path());
  directory.create_file("set/valid.txt", (root / "set2/a.png").string());
  const ImportedDataset dataset = import_dataset(root / "set", {.warn = ignore_warning});
  ASSERT_EQ(dataset.items.size(), 2);
  EXPECT_EQ(dataset.items[0].image_path, root / "set/a.png");
  EXPECT_EQ(dataset.items[0].split, Split::valid);
  EXPECT_EQ(dataset.items[1].split, Split::train);
}

/// Writes a dataset whose file names repeat in its directories, with missing, corrupt, linked and unlabeled images.
struct RandomDatasetLayout {
  TemporaryDirectory directory;
  Path root = std::filesystem::canonical(directory.get_path());
  int image_count = 0, label_file_count = 0, box_count = 0;
  std::map<Path, int> usable_box_counts;  // of each labeled and readable image that must be imported

  explicit RandomDatasetLayout(std::uint64_t seed) {
    Random random(seed);
    const bool is_coco = random.sample_index(2) == 0;
    const bool has_lists = !is_coco && random.sample_index(2) == 0;
    const bool has_label_directory = random.sample_index(2) == 0;
    std::array<std::string, 2> lists;
    std::string coco_images;
    std::string coco_boxes;
    for (int id = 0, count = 4 + random.sample_index(12); id < count; ++id) {
      // The first image of each directory has no injected fault, so that every split and directory has a label.
      const auto sample_fault = [&] { return id >= 3 && random.sample_index(5) == 0; };
      const std::string group = format_text("camera{}/", id % 3);
      const std::string image_name = format_text("{}{}{}.png", has_label_directory ? "images/" : "", group, id / 3);
      const bool is_missing = sample_fault();
      const bool is_corrupt = sample_fault();
      const bool is_labeled = !sample_fault();
      const bool is_listed = has_lists && is_labeled && !sample_fault();
      if (!is_missing) {
        const Path path = directory.create_file(image_name, is_corrupt ? "corrupt" : encode_png(Image(4, 4, 1)));
        const bool has_link = sample_fault();
        if (has_link) std::filesystem::create_symlink(path, root / format_text("link{}.png", id));
        image_count += 1 + has_link;
      }
      if (is_listed) lists[id % 2] += format_text("C:\\data\\{}\r\n", image_name);
      if (!is_labeled) continue;
      std::string rows;
      int usable_count = 0;
      for (int i = random.sample_index(4) + (id == 0); i > 0; --i, ++box_count) {
        const int width = sample_fault() ? 0 : i;
        usable_count += width > 0;
        rows += format_text("0 .5 .5 .{} .5\n", width);
        coco_boxes += format_text(R"(,{{"image_id":{},"category_id":1,"bbox":[0,0,{},2]}})", id, width);
      }
      coco_images += format_text(R"(,{{"id":{},"file_name":"{}"}})", id, image_name);
      if (!is_coco)
        directory.create_file(format_text("{}{}{}.txt", has_label_directory ? "labels/" : "", group, id / 3), rows);
      label_file_count = is_coco ? 1 : label_file_count + 1;
      if (!is_missing && !is_corrupt && is_listed == has_lists) usable_box_counts[root / image_name] = usable_count;
    }
    if (is_coco)
      directory.create_file("all.json",
                            format_text(R"({{"images":[{}],"annotations":[{}],"categories":[{{"id":1,"name":"a"}}]}})",
                                        coco_images.substr(1), coco_boxes.substr(1)));
    if (has_lists) directory.create_file("train.txt", lists[0]);
    if (has_lists) directory.create_file("val.txt", lists[1]);
  }
};

RC_GTEST_PROP(DatasetImport, AccountsForEveryImageLabelFileAndBox, (std::uint64_t seed)) {
  const RandomDatasetLayout layout(seed);
  const ImportedDataset dataset = import_dataset(layout.root, {.skip_bad = true, .warn = ignore_warning});
  const ImportSummary& summary = dataset.summary;
  for (const auto& [counts, expected_count] : {std::pair(summary.images, layout.image_count),
                                               {summary.label_files, layout.label_file_count},
                                               {summary.boxes, layout.box_count}}) {
    std::int64_t total_count = counts.imported_count;
    for (const ImportCounts::Omission& omission : std::views::values(counts.omissions)) total_count += omission.count;
    RC_ASSERT(counts.found_count == expected_count);
    RC_ASSERT(total_count == expected_count);
  }
  std::map<Path, int> box_counts;
  for (const ImportedDataset::Item& item : dataset.items)
    box_counts[item.image_path] = static_cast<int>(item.targets.size());
  RC_ASSERT(box_counts == layout.usable_box_counts);
  RC_ASSERT(summary.images.imported_count == std::ssize(box_counts));
  RC_ASSERT(summary.boxes.imported_count == std::ranges::fold_left(std::views::values(box_counts), 0, std::plus()));
}

}  // namespace
}  // namespace nightjar::test
