#pragma once

#include <span>
#include <vector>

#include "base/box.hpp"
#include "base/error.hpp"
#include "base/files.hpp"

namespace nightjar {

/// Returns whether the extension, in any letter case, is that of a format that read_image() supports.
bool has_image_extension(const Path& path);
/// Likewise for the image formats that it does not support, such as AVIF. Datasets report these files as invalid.
bool has_unsupported_image_extension(const Path& path);

/// Returns the paths in a list file, or the sorted image paths under a directory. Throws if an image does not exist.
std::vector<Path> read_image_list(const Path& list_path);

/// Validated image paths and their labels. Images are not decoded until they are used.
struct Dataset {
  std::vector<Path> image_paths;
  std::vector<std::vector<GroundTruth>> targets;  // each image's boxes, of which a classifier has none
  std::vector<int> class_ids;                     // each image's class; empty for a detector
  std::vector<int> skipped_indices;               // list indices of the samples dropped as invalid

  [[nodiscard]] int size() const { return static_cast<int>(image_paths.size()); }
};

struct DatasetOptions {
  int class_count = 0;
  /// Set only for a classifier. Each image's class is inferred from its path.
  std::vector<std::string> classifier_labels;
  int thread_count = 1;
  bool skip_bad = false;
  LogCallback warn;
  std::function<void(Index done_count, Index total_count)> on_progress;
};

/// Validates every sample, and then reports all issues together.
Dataset read_dataset(const Path& list_path, const DatasetOptions& options);

/// Like read_dataset(), except that the label files must exist and the images need not.
Dataset read_label_list(const Path& list_path, const DatasetOptions& options);

/// Counts a detector's boxes, or a classifier's images.
std::vector<int> count_examples_per_class(const Dataset& dataset, int class_count);

/// Warns if any image file is in both datasets, even through different paths or links.
void warn_on_data_leakage(const Dataset& training, const Dataset& validation, const LogCallback& warn);

}  // namespace nightjar
