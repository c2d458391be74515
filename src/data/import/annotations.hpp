#pragma once

// What the reader of each format yields. Readers do not match references to files; the resolver does.

#include <optional>
#include <vector>

#include "base/box.hpp"
#include "base/files.hpp"
#include "data/import/split.hpp"
#include "data/validation.hpp"

namespace nightjar {

struct AnnotatedBox {
  enum class Kind : std::uint8_t { box, polygon, difficult, crowd, not_a_box };

  Box box;  // normalized, or in 0-based pixel coordinates if ImageAnnotation::is_in_pixels
  int class_id = 0;
  Kind kind = Kind::box;
};

/// What one label file says about one image.
struct ImageAnnotation {
  Path label_path;
  /// Paths of the image, in order of preference. For a per-image label file, the first derives from its own path.
  std::vector<std::string> image_references;
  bool is_in_pixels = false;
  float image_w = 0, image_h = 0;  // 0 if the label file does not state them
  std::vector<AnnotatedBox> boxes;
  Split split = Split::unassigned;
  std::optional<ValidationIssue> issue;  // the first fatal one
};

struct AnnotationSet {
  std::string_view format;
  bool has_file_per_image = false;
  bool has_class_names = true;  // false if `class_names` are placeholders
  std::vector<std::string> class_names;
  std::vector<ImageAnnotation> annotations;
};

/// A split that a list file or a data.yaml defines.
struct SplitHint {
  Split split = Split::unassigned;
  Path source_path;
  std::vector<std::string> image_references;  // the lines of a list file
  Path image_directory;                       // for a hint that is not a list
};

}  // namespace nightjar
