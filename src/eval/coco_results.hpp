#pragma once

#include <vector>

#include "data/coco_json.hpp"

namespace nightjar {

struct CocoResults {
  std::vector<CocoBox> detections;  // with indices into the ground truth's images and categories
  bool is_matched_by_order = false;
};

/// Reads a COCO results file. A result's category is given by its `class_name`, which `detector valid` writes, and
/// otherwise by its `category_id`. `annotations_path` is the file of `ground_truth`, for error messages.
CocoResults read_coco_detections(const Path& path, const CocoFile& ground_truth, const Path& annotations_path);

}  // namespace nightjar
