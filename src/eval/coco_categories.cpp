#include "eval/coco_categories.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.hpp"
#include "base/plural.hpp"
#include "base/text.hpp"

namespace nightjar {
namespace {

std::string normalize_category_name(std::string_view name) {
  // Darknet's coco.names has the Pascal VOC names of these COCO categories.
  static constexpr auto synonyms = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"aeroplane", "airplane"}, {"motorbike", "motorcycle"}, {"sofa", "couch"}, {"tvmonitor", "tv"}});
  std::string normalized = to_lower(name);
  std::erase_if(normalized, [](char character) { return std::string_view(" -_").contains(character); });
  for (const auto& [voc_name, coco_name] : synonyms)
    if (normalized == voc_name) return std::string(coco_name);
  return normalized;
}

}  // namespace

int to_coco_category_id(int class_id) {
  // COCO's 80 categories have ids from 1 to 90, of which ten are unused.
  int category_id = class_id + 1;
  for (const int unused_id : {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}) category_id += category_id >= unused_id ? 1 : 0;
  return category_id;
}

std::optional<std::vector<int>> match_categories_by_name(const CocoFile& file, std::span<const std::string> class_names,
                                                         const Path& path) {
  std::vector<bool> has_boxes(file.categories.size());
  for (const CocoBox& box : file.annotations) has_boxes[box.category_index] = true;
  std::map<std::string, std::vector<int>> indices_by_name;
  for (int i = 0; i < std::ssize(file.categories); ++i)
    indices_by_name[normalize_category_name(file.categories[i].name)].push_back(i);

  std::vector<int> indices;
  std::vector<std::string> unmatched_names;
  for (const std::string& name : class_names) {
    std::vector<int> candidates = indices_by_name[normalize_category_name(name)];
    // A category that has the exact name of another class belongs to that class.
    std::erase_if(candidates, [&](int i) {
      return file.categories[i].name != name && std::ranges::contains(class_names, file.categories[i].name);
    });
    // Some exporters add a parent category, which has no boxes and can have the name of its child.
    const auto get_priority = [&](int i) {
      return std::pair<bool, bool>(file.categories[i].name == name, has_boxes[i]);
    };
    std::ranges::stable_sort(candidates, std::ranges::greater{}, get_priority);
    if (candidates.size() > 1 && has_boxes[candidates[0]] && get_priority(candidates[0]) == get_priority(candidates[1]))
      throw Error("{}: the categories with the ids {} and {} both match the class '{}'; rename one of them",
                  path.string(), file.categories[candidates[0]].id, file.categories[candidates[1]].id, name);
    if (candidates.empty()) {
      unmatched_names.push_back(name);
    } else {
      indices.push_back(candidates[0]);
    }
  }
  if (unmatched_names.empty()) return indices;
  if (indices.empty()) return std::nullopt;
  std::vector<std::string> unused_names;
  for (int i = 0; i < std::ssize(file.categories); ++i)
    if (!std::ranges::contains(indices, i)) unused_names.push_back(file.categories[i].name);
  throw Error("{}: has no category for {}: {:n}. Use the same names in the names file and in this file{}",
              path.string(), format_count(unmatched_names.size(), "class"), unmatched_names,
              unused_names.empty() ? "" : format_text(", which also has {:n}", unused_names));
}

}  // namespace nightjar
