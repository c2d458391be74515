#pragma once

#include <array>

#include "base/box.hpp"
#include "base/error.hpp"
#include "data/import/import_summary.hpp"
#include "data/import/split.hpp"

namespace nightjar {

constexpr auto label_formats = std::to_array<std::string_view>({"ultralytics", "coco", "voc", "cvat", "darknet"});

struct ImportOptions {
  std::string format;  // one of label_formats, or empty to detect it
  float validation_fraction = .2F;
  int seed = 0;
  bool skip_bad = false;
  LogCallback warn;
  std::function<void(Index done_count, Index total_count)> on_progress;  // optional

  /// Call this for each item of a long loop.
  void report_progress(Index done_count, Index total_count) const {
    if (on_progress && done_count % 1024 == 1023) on_progress(done_count, total_count);
  }
};

struct ImportedDataset {
  struct Item {
    Path image_path;
    std::vector<GroundTruth> targets, difficult_targets;
    Split split = Split::train;  // train or valid
  };

  Path root;
  std::string_view format;
  std::vector<std::string> class_names;
  std::vector<Item> items;  // sorted by path
  bool has_sampled_split = false;
  ImportSummary summary;
};

/// Reads the labeled images of `source`, which is a directory or an Ultralytics data.yaml.
ImportedDataset import_dataset(const Path& source, const ImportOptions& options);

}  // namespace nightjar
