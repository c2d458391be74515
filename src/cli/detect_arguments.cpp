#include "cli/detect_arguments.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "model/shapes.hpp"

namespace nightjar::cli {
namespace {

/// A name takes precedence over an index, because a class may be named with digits.
std::vector<int> find_class_ids(std::string_view text, std::span<const std::string> class_names) {
  std::vector<int> class_ids;
  for (const bool ignores_case : {false, true}) {
    for (int i = 0; i < std::ssize(class_names); ++i)
      if (ignores_case ? to_lower(class_names[i]) == to_lower(text) : class_names[i] == text) class_ids.push_back(i);
    if (!class_ids.empty()) return class_ids;
  }
  if (const double index = parse_number(text).value_or(-1);
      index >= 0 && index < static_cast<double>(class_names.size()) && index == std::floor(index))
    return {static_cast<int>(index)};
  throw UsageError(format_text("-classes needs class names or indices from 0 to {}, not '{}'{}", class_names.size() - 1,
                               text,
                               format_suggestion(text, std::vector<std::string_view>(std::from_range, class_names))));
}

}  // namespace

void DetectArguments::add_arguments(ArgumentParser& parser) {
  parser.add_fraction_option("nms", nms_threshold, "IoU threshold of NMS; 1 disables it (default: 0.45)");
  parser.add_flag("agnostic_nms", agnostic_nms, "Let boxes of different classes suppress each other");
  parser.add_string_option("classes", class_list, "Keep only these classes: names or indices, separated by commas");
}

DetectOverrides DetectArguments::create_overrides(std::span<const std::string> class_names) const {
  DetectOverrides overrides{.nms_threshold = nms_threshold >= 0 ? std::optional(nms_threshold) : std::nullopt,
                            .use_agnostic_nms = agnostic_nms};
  for (const std::string_view text : split(class_list, ","))
    overrides.class_ids.append_range(find_class_ids(text, class_names));
  if (overrides.class_ids.empty() && !class_list.empty())
    throw UsageError(format_text("-classes needs at least one class name or index, not '{}'", class_list));
  return overrides;
}

Shape parse_input_size(const std::string& text) {
  const auto parse_side = [&](std::string_view side_text) {
    const double side = parse_number(side_text).value_or(0);
    if (side != std::floor(side) || side < 1 || side > max_spatial_size)
      throw UsageError(
          format_text("-size must be N or WxH with integers from 1 to {}, such as 416 or 640x352, not '{}'",
                      max_spatial_size, text));
    return static_cast<int>(side);
  };
  const std::size_t separator = text.find_first_of("xX");
  return {.h = parse_side(text.substr(separator + 1)), .w = parse_side(text.substr(0, separator))};
}

}  // namespace nightjar::cli
