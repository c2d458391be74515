#include "data/labels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <expected>
#include <ranges>
#include <tuple>

#include "base/text.hpp"

namespace nightjar {
namespace {

std::expected<GroundTruth, ValidationIssue> parse_label_line(std::string_view line, int class_count) {
  const std::vector<std::string_view> fields = split(line, " \t");
  if (fields.size() != 5)
    return make_label_issue(
        ValidationIssue::Kind::wrong_field_count,
        format_text("expected 5 numbers separated by spaces (class x y width height), found {}{}", fields.size(),
                    fields.size() > 6 ? "; convert polygons or keypoints to boxes" : ""));
  const auto values = parse_label_fields(fields, class_count);
  if (!values) return std::unexpected(values.error());
  const Box box{.x = (*values)[1], .y = (*values)[2], .w = (*values)[3], .h = (*values)[4]};
  if (const auto result = check_normalized_box(box); !result) return std::unexpected(result.error());
  if (std::min(box.x, box.y) < -static_cast<float>(box_range_tolerance))
    return make_label_issue(
        ValidationIssue::Kind::box_out_of_range,
        format_text("{} is negative; x and y must be normalized to [0, 1]", std::min(box.x, box.y)));
  return GroundTruth{.box = box, .class_id = static_cast<int>((*values)[0])};
}

/// Returns the boxes in a form that is equal for files that differ only in their formatting or line order.
auto get_sorted_boxes(const Labels& labels) {
  const auto to_tuple = [](const GroundTruth& target) {
    return std::tuple(target.class_id, target.box.x, target.box.y, target.box.w, target.box.h);
  };
  std::vector boxes(std::from_range, labels.targets | std::views::transform(to_tuple));
  std::ranges::sort(boxes);
  return boxes;
}

}  // namespace

std::expected<std::vector<float>, ValidationIssue> parse_label_fields(std::span<const std::string_view> fields,
                                                                      int class_count) {
  constexpr double max_magnitude = 1e9;  // keeps box arithmetic finite
  std::vector<float> values;
  values.reserve(fields.size());
  for (const std::string_view field : fields) {
    std::string text(field);
    std::ranges::replace(text, ',', '.');  // decimal commas
    const std::optional<double> value = parse_number(text);
    if (!value || std::abs(*value) > max_magnitude)
      return make_label_issue(
          ValidationIssue::Kind::invalid_number,
          format_text("'{}' is not a number; a line is: class x y width height", field.substr(0, 40)));
    values.push_back(static_cast<float>(*value));
  }
  if (const float class_id = values[0];
      class_id != std::floor(class_id) || class_id < 0 || class_id >= static_cast<float>(class_count))
    return make_label_issue(ValidationIssue::Kind::class_out_of_range,
                            class_count == 1
                                ? format_text("class {} is out of range; the only class is 0", class_id)
                                : format_text("class {} is outside the range 0 to {}; class indices start at 0",
                                              class_id, class_count - 1));
  return values;
}

std::expected<void, ValidationIssue> check_normalized_box(const Box& box) {
  if (const float largest = std::max({box.x, box.y, box.w, box.h});
      largest > static_cast<float>(1 + box_range_tolerance))
    return make_label_issue(
        ValidationIssue::Kind::box_out_of_range,
        format_text("{} is not a normalized coordinate; if these are pixels, divide by the image width and height",
                    largest));
  if (std::min(box.w, box.h) < 0)
    return make_label_issue(ValidationIssue::Kind::box_out_of_range,
                            format_text("the size {} is negative", std::min(box.w, box.h)));
  return {};
}

std::vector<Path> get_label_path_candidates(const Path& image_path) {
  const std::string sibling_path = Path(image_path).replace_extension(".txt").string();
  // The leading slash lets a pattern such as "/images/" match the first component of a relative path.
  const std::string rooted_path = "/" + sibling_path;
  const auto replace_with_labels = [&](std::size_t position, std::string_view directory_name) {
    return std::string(rooted_path).replace(position + 1, directory_name.size(), "labels").substr(1);
  };
  std::vector<Path> candidates;
  for (const std::string_view split_name : {"train2014", "val2014", "train2017", "val2017"})
    if (const std::size_t position = rooted_path.find(format_text("/images/{}/", split_name));
        position != std::string::npos)
      candidates.emplace_back(replace_with_labels(position, "images"));
  if (const std::size_t position = rooted_path.find("/JPEGImages/"); position != std::string::npos)
    candidates.emplace_back(replace_with_labels(position, "JPEGImages"));
  candidates.emplace_back(sibling_path);
  if (const std::size_t position = rooted_path.rfind("/images/");
      position != std::string::npos && candidates.size() == 1)
    candidates.emplace_back(replace_with_labels(position, "images"));
  return candidates;
}

std::vector<Path> find_label_files(const Path& image_path, const PathResolver& resolve) {
  std::vector<Path> candidates = get_label_path_candidates(image_path);
  std::vector<Path> paths;
  const auto probe_extensions = [&](std::initializer_list<const char*> extensions) {
    for (Path& candidate : candidates)
      for (const char* extension : extensions) {
        candidate.replace_extension(extension);
        if (resolve) {
          if (std::optional<Path> path = resolve(candidate)) paths.push_back(*std::move(path));
        } else if (std::error_code ignored; std::filesystem::exists(candidate, ignored)) {
          paths.push_back(candidate);
        }
      }
  };
  probe_extensions({".txt", ".TXT"});
  // Each probe is a system call, so the rare spellings are tried only for an image that would have no labels.
  if (paths.empty()) probe_extensions({".Txt", ".TXt", ".TxT", ".tXT", ".tXt", ".txT"});
  return paths;
}

bool intersects_image(const Box& box) {
  constexpr float epsilon = 1e-6F;
  return std::min(box.get_right(), box.get_bottom()) > epsilon && std::max(box.get_left(), box.get_top()) < 1 - epsilon;
}

Labels read_labels(const Path& path, int class_count) {
  Labels labels;
  Location location{.file = path.string()};
  try {
    for (const std::string& line : read_lines(path)) {
      ++location.line;
      if (line.empty()) continue;
      if (labels.targets.size() + labels.issues.size() == max_boxes_per_image)
        throw Error(location, "more than the limit of {} boxes in one image", max_boxes_per_image);
      const auto target = parse_label_line(line, class_count);
      if (!target)
        return {
            .issues = {{.kind = target.error().kind, .message = location.to_string() + ": " + target.error().message}}};
      if (target->box.w <= 0 || target->box.h <= 0) {
        labels.issues.emplace_back(ValidationIssue::Kind::zero_area_box,
                                   location.to_string() + ": this box has zero area and is skipped");
      } else if (!intersects_image(target->box)) {
        labels.issues.emplace_back(ValidationIssue::Kind::box_outside_image,
                                   location.to_string() + ": this box lies outside the image and is skipped");
      } else {
        labels.targets.push_back(*target);
      }
    }
  } catch (const Error& error) {
    return {.issues = {{.kind = ValidationIssue::Kind::unreadable_label_file, .message = error.what()}}};
  }
  return labels;
}

Labels read_label_files(std::span<const Path> paths, int class_count) {
  Labels labels = read_labels(paths[0], class_count);
  for (const Path& other_path : paths.subspan(1))
    if (const Labels other = read_labels(other_path, class_count);
        has_fatal_issue(other.issues) != has_fatal_issue(labels.issues) ||
        get_sorted_boxes(other) != get_sorted_boxes(labels))
      return {.issues = {{.kind = ValidationIssue::Kind::conflicting_label_files,
                          .message = format_text("{} and {} are different label files of one image; delete one of them",
                                                 paths[0].string(), other_path.string())}}};
  return labels;
}

Labels read_image_labels(const Path& image_path, int class_count) {
  if (const std::vector<Path> paths = find_label_files(image_path); !paths.empty())
    return read_label_files(paths, class_count);
  return {.issues = {{.kind = ValidationIssue::Kind::missing_label_file,
                      .message = image_path.string() + ": has no label file, so it is treated as a background image"}}};
}

}  // namespace nightjar
