#include "detect/annotate.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "image/canvas.hpp"

namespace nightjar {
namespace {

/// Returns a color that is bright enough behind black text. Consecutive indices differ in hue by the golden angle.
Color get_palette_color(int color_index) {
  // HSV to RGB with value 1 and saturation 2/3. `hue` is in units of 60 degrees.
  const double hue = 6 * std::fmod(.3 + color_index * std::numbers::phi, 1.);
  const auto compute_channel = [&](double phase) {
    const double k = std::fmod(phase + hue, 6.);
    return static_cast<std::uint8_t>(255 - 170 * std::clamp(std::min(k, 4 - k), 0., 1.));
  };
  return {compute_channel(5), compute_channel(3), compute_channel(1)};
}

Rect to_clipped_rect(const Box& box, const Image& image) {
  const auto to_pixel = [](float normalized, int extent) {
    return normalized > 0 ? static_cast<int>(std::min(normalized, 1.F) * static_cast<float>(extent)) : 0;
  };
  const int x = to_pixel(box.get_left(), image.w);
  const int y = to_pixel(box.get_top(), image.h);
  return {.x = x, .y = y, .w = to_pixel(box.get_right(), image.w) - x, .h = to_pixel(box.get_bottom(), image.h) - y};
}

}  // namespace

std::string get_drawable_name(std::string_view name, int class_id, const DrawStyle& style) {
  return can_render_text(name, style.fallback_font.get()) ? std::string(name) : std::to_string(class_id);
}

std::vector<std::string> get_drawable_names(std::span<const std::string> names, const DrawStyle& style,
                                            const LogCallback& warn) {
  std::vector<std::string> labels;
  for (const std::string& name : names)
    labels.push_back(get_drawable_name(name, static_cast<int>(labels.size()), style));
  if (const auto first_replaced = std::ranges::mismatch(names, labels).in1;
      first_replaced != names.end() && !style.hide_labels)
    warn(format_text(
        "class names that cannot be rendered, such as '{}', are drawn as their class index. -font FILE supplies "
        "missing glyphs; right-to-left and shaped scripts are not supported",
        *first_replaced));
  return labels;
}

Image draw_annotations(Image image, std::span<const Annotation> annotations, const DrawStyle& style) {
  constexpr int min_text_height = 12;
  if (image.c != 3) image = image.convert_channels(3);
  Canvas canvas(image, style.fallback_font.get());
  // Line width and text height scale with the image size, up to a limit that depends on the box size.
  const int mean_side = (image.w + image.h) / 2;
  for (const Annotation& annotation : annotations) {
    const Rect rect = to_clipped_rect(annotation.box, image);
    const int auto_line_width = std::max(1, std::min(mean_side / 250, std::min(rect.w, rect.h) / 20));
    canvas.draw_rect(rect, style.line_width > 0 ? style.line_width : auto_line_width,
                     get_palette_color(annotation.color_index));
  }
  for (const Annotation& annotation : annotations) {
    if (annotation.label.empty() || style.hide_labels) continue;
    const Rect rect = to_clipped_rect(annotation.box, image);
    const int text_height = std::max(min_text_height, std::min(mean_side / 36, rect.w / 5));
    const int label_width = canvas.measure_text_width(text_height, annotation.label) + text_height / 2;
    const Rect label_rect{.x = std::max(0, std::min(rect.x, image.w - label_width)),
                          .y = std::max(0, rect.y - text_height),
                          .w = label_width,
                          .h = text_height};
    canvas.fill_rect(label_rect, get_palette_color(annotation.color_index));
    canvas.draw_text(label_rect.x + text_height / 4, label_rect.y, text_height, annotation.label, {0, 0, 0});
  }
  return image;
}

}  // namespace nightjar
