#pragma once

#include <expected>
#include <span>
#include <vector>

#include "base/files.hpp"
#include "data/validation.hpp"

namespace nightjar {

/// Infers the class of a classifier's image from the label that occurs in its path. docs/classifiers.md has the rules.
class ClassMatcher {
 public:
  /// `image_paths` are all images of the dataset, of which empty paths are ignored. If any of them has a label below
  /// their common directory, the path of that directory is not searched.
  ClassMatcher(std::vector<std::string> labels, std::span<const Path> image_paths);

  [[nodiscard]] std::expected<int, ValidationIssue> infer_class(const Path& image_path) const;

 private:
  std::vector<std::string> labels_, lowercase_labels_;
  std::size_t search_offset_ = 0;  // in bytes from the start of a path
};

}  // namespace nightjar
