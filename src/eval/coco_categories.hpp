#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/coco_json.hpp"

namespace nightjar {

/// Precedes the metrics if match_categories_by_name() finds no match.
constexpr std::string_view category_order_note =
    "Note: no class name matches a category name, so classes are matched to categories in the order of their ids.\n";

/// Returns the id in the COCO dataset of the category with the 0-based index `class_id`.
int to_coco_category_id(int class_id);

/// Returns the index in file.categories for each class name, or nullopt if no name matches. Throws if only some do.
/// Without an exact match, letter case, spaces, hyphens and underscores are ignored. `path` is used in error messages.
std::optional<std::vector<int>> match_categories_by_name(const CocoFile& file, std::span<const std::string> class_names,
                                                         const Path& path);

}  // namespace nightjar
