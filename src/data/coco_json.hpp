#pragma once

#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"

namespace nightjar {

/// A ground-truth box or a detection, in pixels. (x, y) is its top left corner.
struct CocoBox {
  int image_index = 0, category_index = 0;  // indices into CocoFile::images and CocoFile::categories
  double x = 0, y = 0, w = 0, h = 0;
  double area = 0, score = 0;
  bool is_crowd = false;
};

/// The bounding-box data of a COCO instances file. Images and categories are sorted by id.
struct CocoFile {
  struct Item {
    std::string id, name, supercategory;
    double w = 0, h = 0;
  };

  std::vector<Item> images, categories;
  std::vector<CocoBox> annotations;
};

/// Thrown for JSON of another kind, such as JSON Lines or panoptic annotations, rather than for an invalid COCO file.
class NoCocoBoxesError : public Error {
 public:
  using Error::Error;
};

/// Returns an empty CocoFile if the JSON has no `images` or no `categories`.
CocoFile read_coco_file(const Path& path);

/// If `class_name` is not empty, the box's category_index is -1, and `category_id` need not be in the ground truth.
using CocoResultCallback =
    std::function<void(const CocoBox& box, const std::string& class_name, const std::string& category_id)>;
/// Reads a COCO results file whose image and category ids refer to `ground_truth`.
void read_coco_results(const Path& path, const CocoFile& ground_truth, const CocoResultCallback& on_result);

}  // namespace nightjar
