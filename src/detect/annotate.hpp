#pragma once

#include <span>
#include <string>

#include "base/error.hpp"
#include "image/font.hpp"
#include "image/image.hpp"

namespace nightjar {

struct Annotation {
  Box box;
  int color_index = 0;  // palette index; consecutive indices map to very different hues
  std::string label;
};

struct DrawStyle {
  int line_width = 0;  // in pixels; 0 derives it from the image size and the box size
  bool hide_labels = false;
  std::shared_ptr<const Font> fallback_font;
};

/// Returns `name`, or `class_id` as text if `name` cannot be rendered correctly.
std::string get_drawable_name(std::string_view name, int class_id, const DrawStyle& style = {});
/// Applies get_drawable_name() to every class, and logs one warning if any name is replaced.
std::vector<std::string> get_drawable_names(std::span<const std::string> names, const DrawStyle& style,
                                            const LogCallback& warn);

/// Converts `image` to RGB, and draws the boxes and labels on it.
Image draw_annotations(Image image, std::span<const Annotation> annotations, const DrawStyle& style = {});

}  // namespace nightjar
