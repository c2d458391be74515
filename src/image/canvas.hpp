#pragma once

#include <array>
#include <string_view>

#include "image/font.hpp"
#include "image/image.hpp"

namespace nightjar {

using Color = std::array<std::uint8_t, 3>;

/// Draws on an RGB image. All drawing is clipped to the image.
class Canvas {
 public:
  explicit Canvas(Image& image, const Font* fallback_font = nullptr) : image_(image), fallback_font_(fallback_font) {}

  void fill_rect(const Rect& rect, Color color);
  /// Draws the border, `thickness` pixels wide, inside `rect`.
  void draw_rect(const Rect& rect, int thickness, Color color);
  void draw_line(float x0, float y0, float x1, float y1, int thickness, Color color);
  /// Draws one line of text, `height` pixels high, with its top left corner at (x, y).
  void draw_text(int x, int y, int height, std::string_view utf8_text, Color color);
  [[nodiscard]] int measure_text_width(int height, std::string_view utf8_text) const;

 private:
  Image& image_;
  const Font* fallback_font_;
};

}  // namespace nightjar
