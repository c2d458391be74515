#pragma once

#include "data/import/file_index.hpp"
#include "data/import/markup.hpp"

namespace nightjar {

/// Returns the path of the directory's data.yaml, or an empty path. Throws if it has several that differ.
Path find_ultralytics_config(const FileIndex& index);

/// Locates the directories and lists that `config` names, often by the paths that they had on another machine.
std::vector<SplitHint> read_config_splits(const FileIndex& index, const UltralyticsConfig& config,
                                          const Path& config_path, const LogCallback& warn);

/// Reads lists such as train.txt and 2007_test.txt, whose lines are image paths or, in Pascal VOC, file stems.
std::vector<SplitHint> read_split_lists(const FileIndex& index, const LogCallback& warn);

/// Returns the images and label files that `hints` name, and that exist only outside the indexed directory.
std::vector<Path> find_external_paths(const FileIndex& index, std::span<const SplitHint> hints);

}  // namespace nightjar
