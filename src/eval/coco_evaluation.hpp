#pragma once

#include <set>

#include "data/coco_json.hpp"
#include "data/dataset.hpp"
#include "detect/inference_loop.hpp"

namespace nightjar {

/// Clips `box`, which is normalized, to `image`, and converts it to pixels.
CocoBox to_coco_box(const Box& box, const ImageView& image, int image_index, int category_index);

/// Collects a detector's results on a dataset, with their ground truth, for compute_coco_summary().
class CocoEvaluation {
 public:
  /// The ground truth comes from the COCO file at `annotations_path`, or from dataset.targets if that path is empty.
  /// `dataset` must outlive this object.
  CocoEvaluation(const Dataset& dataset, std::span<const std::string> class_names, const Path& annotations_path);

  /// result.image_index is an index into the dataset.
  void add_result(const DetectionResult& result);
  /// Makes the metrics cover only these classes.
  void select_classes(std::span<const int> class_ids);
  /// Excludes the ground truth of the images that have no result.
  std::string compute_summary(int thread_count) &&;

 private:
  const Dataset& dataset_;
  bool use_dataset_labels_;
  bool is_matched_by_order_ = false;
  std::vector<int> category_indices_, image_indices_;  // CocoBox's indices, by class id and by dataset index
  std::set<int> selected_categories_;                  // empty selects all
  std::vector<bool> has_result_;                       // by CocoBox::image_index
  std::vector<CocoBox> targets_, detections_;
};

}  // namespace nightjar
