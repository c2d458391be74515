#include "eval/coco_evaluation.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/plural.hpp"
#include "eval/coco_categories.hpp"
#include "eval/coco_metrics.hpp"

namespace nightjar {
namespace {

std::vector<int> make_identity_indices(std::size_t count) {
  return {std::from_range, std::views::iota(0, static_cast<int>(count))};
}

/// Returns the index in file.images of each image, by file name.
std::vector<int> match_images(const CocoFile& file, std::span<const Path> image_paths, const Path& path) {
  std::map<Path, int> index_by_name;
  for (int i = 0; i < std::ssize(file.images); ++i)
    if (const auto [entry, is_inserted] = index_by_name.emplace(Path(file.images[i].name).filename(), i); !is_inserted)
      entry->second = -1;  // marks a duplicate name
  std::vector<int> indices;
  std::vector<const Path*> matched_paths(file.images.size());
  for (const Path& image_path : image_paths) {
    const auto entry = index_by_name.find(image_path.filename());
    if (entry == index_by_name.end() || entry->second < 0)
      throw Error("{}: must list exactly one image named {}", path.string(), image_path.filename().string());
    if (const Path* other_path = std::exchange(matched_paths[entry->second], &image_path))
      throw Error("{}: {} and {} both match its image {}; rename or remove one of them", path.string(),
                  other_path->string(), image_path.string(), file.images[entry->second].name);
    indices.push_back(entry->second);
  }
  return indices;
}

}  // namespace

CocoBox to_coco_box(const Box& box, const ImageView& image, int image_index, int category_index) {
  const double left = std::max<double>(box.get_left(), 0) * image.w;
  const double top = std::max<double>(box.get_top(), 0) * image.h;
  const double w = std::min<double>(box.get_right(), 1) * image.w - left;
  const double h = std::min<double>(box.get_bottom(), 1) * image.h - top;
  return {
      .image_index = image_index, .category_index = category_index, .x = left, .y = top, .w = w, .h = h, .area = w * h};
}

CocoEvaluation::CocoEvaluation(const Dataset& dataset, std::span<const std::string> class_names,
                               const Path& annotations_path)
    : dataset_(dataset), use_dataset_labels_(annotations_path.empty()) {
  if (use_dataset_labels_) {
    category_indices_ = make_identity_indices(class_names.size());
    image_indices_ = make_identity_indices(dataset.image_paths.size());
    has_result_.resize(dataset.image_paths.size());
    return;
  }
  CocoFile file = read_coco_file(annotations_path);
  const auto indices_by_name = match_categories_by_name(file, class_names, annotations_path);
  is_matched_by_order_ = !indices_by_name;
  if (is_matched_by_order_ && file.categories.size() != class_names.size())
    throw Error("{}: has {} and the network has {}, which match neither by name nor by count",
                annotations_path.string(), format_count(file.categories.size(), "category", "categories"),
                format_count(class_names.size(), "class"));
  category_indices_ = indices_by_name.value_or(make_identity_indices(class_names.size()));
  image_indices_ = match_images(file, dataset.image_paths, annotations_path);
  has_result_.resize(file.images.size());
  targets_ = std::move(file.annotations);
}

void CocoEvaluation::add_result(const DetectionResult& result) {
  const ImageView image = result.image.get_view();
  const int image_index = image_indices_[result.image_index];
  has_result_[image_index] = true;
  for (const ClassScore& score : result.prediction.scores) {
    CocoBox box = to_coco_box(result.prediction.get_box(score), image, image_index, category_indices_[score.class_id]);
    box.score = score.value;
    detections_.push_back(box);
  }
  if (use_dataset_labels_)
    for (const auto& [box, class_id] : dataset_.targets[result.image_index])
      targets_.push_back(to_coco_box(box, image, image_index, class_id));
}

void CocoEvaluation::select_classes(std::span<const int> class_ids) {
  for (const int class_id : class_ids) selected_categories_.insert(category_indices_[class_id]);
}

std::string CocoEvaluation::compute_summary(int thread_count) && {
  std::erase_if(targets_, [&](const CocoBox& box) {
    return !has_result_[box.image_index] ||
           (!selected_categories_.empty() && !selected_categories_.contains(box.category_index));
  });
  return std::string(is_matched_by_order_ ? category_order_note : "") +
         compute_coco_summary(std::move(targets_), std::move(detections_), thread_count);
}

}  // namespace nightjar
