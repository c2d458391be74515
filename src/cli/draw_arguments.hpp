#pragma once

#include "cli/argument_parser.hpp"
#include "detect/annotate.hpp"

namespace nightjar::cli {

/// Flags shared by the commands that draw detections.
struct DrawArguments {
  int line_width = 0;
  bool hide_labels = false;
  std::string font_path;

  void add_arguments(ArgumentParser& parser) {
    parser.add_int_option("line_width", line_width, 1, 1000,
                          "Box line width in pixels (default: depends on the image and box sizes)");
    parser.add_flag("hide_labels", hide_labels, "Draw boxes without their labels");
    parser.add_string_option("font", font_path,
                             "A TrueType or OpenType font for characters that the built-in font lacks");
  }

  [[nodiscard]] DrawStyle create_style() const {
    return {.line_width = line_width,
            .hide_labels = hide_labels,
            .fallback_font = font_path.empty() ? nullptr : load_font(font_path)};
  }
};

}  // namespace nightjar::cli
