#pragma once

#include <expected>
#include <functional>
#include <optional>
#include <vector>

#include "base/box.hpp"
#include "base/files.hpp"
#include "data/validation.hpp"

namespace nightjar {

/// Returns the possible label files of an image in search order: Darknet's COCO and VOC layouts, the image's directory,
/// and the `labels` directory that corresponds to its `images` directory.
std::vector<Path> get_label_path_candidates(const Path& image_path);

/// Returns the path of an existing file, or nullopt.
using PathResolver = std::function<std::optional<Path>(const Path&)>;

/// Returns the files of get_label_path_candidates() that exist, with the extension in any letter case. `resolve`
/// replaces the test for existence. A case-insensitive file system gives two paths for each file.
std::vector<Path> find_label_files(const Path& image_path, const PathResolver& resolve = {});

constexpr int max_boxes_per_image = 100'000;
/// How far a normalized box coordinate may lie outside [0, 1] before the box is rejected.
constexpr double box_range_tolerance = .1;

/// Returns whether a normalized box extends into the image by more than the rounding error of six decimals.
bool intersects_image(const Box& box);

inline std::unexpected<ValidationIssue> make_label_issue(ValidationIssue::Kind kind, std::string message) {
  return std::unexpected(ValidationIssue{.kind = kind, .message = std::move(message)});
}

/// Parses the fields of a label line, of which the first is a class index. The issue's message has no location.
std::expected<std::vector<float>, ValidationIssue> parse_label_fields(std::span<const std::string_view> fields,
                                                                      int class_count);
/// Rejects a box that is in pixels or has a negative size.
std::expected<void, ValidationIssue> check_normalized_box(const Box& box);

struct Labels {
  std::vector<GroundTruth> targets;
  std::vector<ValidationIssue> issues;  // after a fatal issue, only that one, and `targets` is empty
};

/// Parses lines of `class x y w h`. Boxes with no area inside the image are skipped and reported as non-fatal issues.
Labels read_labels(const Path& path, int class_count);
/// Reads the label files of one image, which must be at least one. It is a fatal issue if their boxes differ.
Labels read_label_files(std::span<const Path> paths, int class_count);
/// Reads the files of find_label_files(). It is a non-fatal issue if there is none.
Labels read_image_labels(const Path& image_path, int class_count);

}  // namespace nightjar
