#include "eval/coco_results.hpp"

#include <unordered_map>

#include "base/error.hpp"
#include "base/plural.hpp"
#include "eval/coco_categories.hpp"

namespace nightjar {
namespace {

/// Returns the indices that to_coco_category_id() maps to `category_ids`, each of which must be below `category_count`.
std::vector<int> match_categories_by_order(std::span<const std::string> category_ids, int category_count,
                                           const Path& annotations_path) {
  std::vector<int> indices;
  for (const std::string& category_id : category_ids) {
    int index = 0;
    while (index < category_count && std::to_string(to_coco_category_id(index)) != category_id) ++index;
    if (index == category_count)
      throw Error("{}: has {}, and the classes of the results match neither by name nor by count",
                  annotations_path.string(), format_count(category_count, "category", "categories"));
    indices.push_back(index);
  }
  return indices;
}

}  // namespace

CocoResults read_coco_detections(const Path& path, const CocoFile& ground_truth, const Path& annotations_path) {
  CocoResults results;
  std::vector<CocoBox> named_detections;  // their category_index is an index into class_names
  std::vector<std::string> class_names;
  std::vector<std::string> class_category_ids;
  std::unordered_map<std::string, int> class_indices;
  read_coco_results(path, ground_truth,
                    [&](CocoBox box, const std::string& class_name, const std::string& category_id) {
                      if (class_name.empty()) return results.detections.push_back(box);
                      const auto [entry, is_inserted] =
                          class_indices.try_emplace(category_id + ' ' + class_name, std::ssize(class_names));
                      if (is_inserted) {
                        class_names.push_back(class_name);
                        class_category_ids.push_back(category_id);
                      }
                      box.category_index = entry->second;
                      named_detections.push_back(box);
                    });

  const auto indices_by_name = match_categories_by_name(ground_truth, class_names, annotations_path);
  results.is_matched_by_order = !indices_by_name;
  const std::vector<int> indices =
      indices_by_name ? *indices_by_name
                      : match_categories_by_order(class_category_ids, static_cast<int>(ground_truth.categories.size()),
                                                  annotations_path);
  for (CocoBox& box : named_detections) box.category_index = indices[box.category_index];
  results.detections.append_range(named_detections);
  return results;
}

}  // namespace nightjar
