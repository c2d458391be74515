#include <algorithm>
#include <ranges>
#include <set>

#include "base/plural.hpp"
#include "base/text.hpp"
#include "data/coco_json.hpp"
#include "data/import/readers.hpp"

namespace nightjar {
namespace {

/// Returns the JSON files that have boxes, and warns once of the others.
std::map<Path, CocoFile> read_coco_files(const FileIndex& index, const LogCallback& warn) {
  std::map<Path, CocoFile> files;
  std::vector<std::string> skip_messages;
  for (const Path& path : index.get_files(".json")) try {
      CocoFile file = read_coco_file(path);
      if (file.annotations.empty()) throw NoCocoBoxesError("{}: has no COCO annotations", path.string());
      const auto is_within_pixel = [](const CocoBox& box) { return std::max({box.x, box.y, box.w, box.h}) <= 1; };
      const auto has_area = [](const CocoBox& box) { return box.w > 0 && box.h > 0; };
      if (std::ranges::all_of(file.annotations, is_within_pixel) && std::ranges::any_of(file.annotations, has_area))
        throw Error(
            "{}: every bbox lies within one pixel, but COCO boxes are in pixels; multiply them by the image width and "
            "height",
            path.string());
      files.emplace(path, std::move(file));
    } catch (const NoCocoBoxesError& error) {
      skip_messages.emplace_back(error.what());
    }
  if (!skip_messages.empty())
    warn(format_text("skipping {} without COCO boxes: {}{}", format_count(skip_messages.size(), "JSON file"),
                     skip_messages[0], skip_messages.size() > 1 ? ", and others" : ""));
  return files;
}

}  // namespace

AnnotationSet read_coco_labels(const FileIndex& index, const LogCallback& warn) {
  AnnotationSet set{.format = "coco"};
  const std::map<Path, CocoFile> files = read_coco_files(index, warn);
  // Roboflow adds the project as a parent category, and one of its children may have the same name.
  std::set<std::pair<std::string_view, std::string_view>> used_categories;
  for (const CocoFile& file : std::views::values(files))
    for (const CocoBox& box : file.annotations)
      used_categories.emplace(file.categories[box.category_index].name,
                              file.categories[box.category_index].supercategory);

  for (const auto& [path, file] : files) {
    std::vector<int> class_ids;
    for (const CocoFile::Item& category : file.categories) {
      if (trim(category.name).empty()) throw Error("{}: category {} needs a name", path.string(), category.id);
      const auto is_child = [&](const CocoFile::Item& other) {
        return &other != &category && other.supercategory == category.name;
      };
      const bool is_placeholder = !used_categories.contains({category.name, category.supercategory}) &&
                                  (category.name == "_background_" || std::ranges::any_of(file.categories, is_child));
      class_ids.push_back(is_placeholder ? -1 : find_or_add_class(set.class_names, trim(category.name)));
    }
    const std::size_t first_index = set.annotations.size();
    const Split file_split = parse_split_name(path.stem().string()).split;
    const auto to_float = [](double value) { return static_cast<float>(std::clamp(value, -1e9, 1e9)); };
    for (const CocoFile::Item& image : file.images)
      set.annotations.push_back({.label_path = path,
                                 .image_references = {image.name},
                                 .is_in_pixels = true,
                                 .image_w = to_float(image.w),
                                 .image_h = to_float(image.h),
                                 .split = file_split});
    // A box that was drawn from right to left has a negative width in some tools.
    for (const CocoBox& box : file.annotations)
      set.annotations[first_index + box.image_index].boxes.push_back(
          {.box = compute_bounding_box(
               std::array{to_float(box.x), to_float(box.y), to_float(box.x + box.w), to_float(box.y + box.h)}),
           .class_id = class_ids[box.category_index],
           .kind = box.is_crowd ? AnnotatedBox::Kind::crowd : AnnotatedBox::Kind::box});
  }
  return set;
}

}  // namespace nightjar
