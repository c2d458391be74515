#pragma once

#include "cli/argument_parser.hpp"
#include "detect/detect.hpp"

namespace nightjar::cli {

/// The flags that select and suppress detections.
struct DetectArguments {
  float nms_threshold = -1;  // negative if not given
  bool agnostic_nms = false;
  std::string class_list;

  void add_arguments(ArgumentParser& parser);
  /// Throws UsageError for a class that is not in `class_names`.
  [[nodiscard]] DetectOverrides create_overrides(std::span<const std::string> class_names) const;
};

/// Parses the N or WxH of -size.
Shape parse_input_size(const std::string& text);

}  // namespace nightjar::cli
