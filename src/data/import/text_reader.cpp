#include <algorithm>
#include <expected>

#include "base/text.hpp"
#include "data/import/readers.hpp"
#include "data/labels.hpp"

namespace nightjar {
namespace {

/// The exclusive limit on class indices if no class list defines the class count.
constexpr int max_unnamed_classes = 10'000;

/// A row is a class index followed by a box, by a box and keypoints, or by the x, y pairs of a polygon.
std::expected<AnnotatedBox, ValidationIssue> parse_label_row(std::string_view row, int class_count,
                                                             bool has_keypoints) {
  std::vector<std::string_view> fields = split(row, " \t");
  if (has_keypoints && fields.size() > 5) fields.resize(5);
  if (fields.size() < 5 || fields.size() % 2 == 0)
    return make_label_issue(
        ValidationIssue::Kind::wrong_field_count,
        format_text("expected 5 numbers separated by spaces (class x y width height), or a class and "
                    "the x y pairs of a polygon, found {}",
                    fields.size()));
  const auto parsed = parse_label_fields(fields, class_count);
  if (!parsed) return std::unexpected(parsed.error());
  const std::vector<float>& values = *parsed;
  const bool is_polygon = values.size() > 5;
  const Box box = is_polygon ? compute_bounding_box(std::span(values).subspan(1))
                             : Box{.x = values[1], .y = values[2], .w = values[3], .h = values[4]};
  if (const auto result = check_normalized_box(box); !result) return std::unexpected(result.error());
  return AnnotatedBox{.box = box,
                      .class_id = static_cast<int>(values[0]),
                      .kind = is_polygon ? AnnotatedBox::Kind::polygon : AnnotatedBox::Kind::box};
}

ImageAnnotation read_text_label_file(const Path& path, int class_count, bool has_keypoints) {
  ImageAnnotation annotation{.label_path = path, .image_references = get_sidecar_references(path)};
  try {
    Location location{.file = path.string()};
    for (const std::string& row : read_lines(path)) {
      ++location.line;
      if (row.empty()) continue;
      const auto box = parse_label_row(row, class_count, has_keypoints);
      annotation.boxes.push_back(box.value_or(AnnotatedBox()));  // an invalid row counts as a box that is left out
      if (!box && !annotation.issue)
        annotation.issue = {.kind = box.error().kind, .message = location.to_string() + ": " + box.error().message};
    }
  } catch (const Error& error) {
    annotation.issue = {.kind = ValidationIssue::Kind::unreadable_label_file, .message = error.what()};
  }
  return annotation;
}

}  // namespace

AnnotationSet read_text_labels(const FileIndex& index, const std::optional<UltralyticsConfig>& config) {
  AnnotationSet set{.format = config ? "ultralytics" : "darknet", .has_file_per_image = true};
  const auto has_image = [&](const Path& path) {
    // A plot such as labels.jpg or train.png does not make a label file of the list with its name.
    static constexpr std::string_view list_stems[] = {"classes", "labels", "test", "train", "val", "valid"};
    if (std::ranges::contains(list_stems, to_lower(path.stem().string())) && is_list_file(path)) return false;
    return std::ranges::any_of(get_sidecar_references(path), [&](const std::string& reference) {
      return !index.find_images(reference, path).empty();
    });
  };
  if (std::ranges::none_of(index.get_files(".txt"), has_image)) return set;
  set.class_names = config ? config->class_names : read_class_list(index);
  set.has_class_names = !set.class_names.empty();
  const int class_count = set.has_class_names ? static_cast<int>(set.class_names.size()) : max_unnamed_classes;
  for (const Path& path : index.get_files(".txt")) {
    ImageAnnotation annotation = read_text_label_file(path, class_count, config && config->has_keypoints);
    // Other text files, such as image lists and notes, are neither valid nor named after an image.
    if (!annotation.issue || has_image(path)) set.annotations.push_back(std::move(annotation));
  }
  for (const ImageAnnotation& annotation : set.annotations)
    for (const AnnotatedBox& box : annotation.boxes)
      while (box.class_id >= std::ssize(set.class_names))
        set.class_names.push_back(format_text("class {}", set.class_names.size()));
  return set;
}

}  // namespace nightjar
