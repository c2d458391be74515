#include "image/canvas.hpp"

#include <stb/stb_truetype.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace nightjar {
namespace {

/// Returns the scale that gives `font` the same em size as the built-in font has at a line height of `height` pixels.
float get_font_scale(const Font& font, int height) {
  const Font& builtin_font = select_font(U' ', nullptr);
  return stbtt_ScaleForPixelHeight(&builtin_font, static_cast<float>(height)) *
         (stbtt_ScaleForMappingEmToPixels(&font, 1) / stbtt_ScaleForMappingEmToPixels(&builtin_font, 1));
}

/// Calls visit(font, scale, code_point, x) for each glyph, and returns the text width in pixels.
template <class Visitor>
int layout_text(int height, std::string_view utf8_text, const Font* fallback_font, const Visitor& visit) {
  int x = 0;
  for (const char32_t code_point : decode_utf8(utf8_text).value_or(U"\ufffd")) {
    const Font& font = select_font(code_point, fallback_font);
    const float scale = get_font_scale(font, height);
    visit(font, scale, static_cast<int>(code_point), x);
    int advance = 0;
    stbtt_GetCodepointHMetrics(&font, static_cast<int>(code_point), &advance, nullptr);
    x += static_cast<int>(std::lround(static_cast<float>(advance) * scale));
  }
  return x;
}

}  // namespace

void Canvas::fill_rect(const Rect& rect, Color color) {
  for (int y = std::max(rect.y, 0); y < std::min(rect.y + rect.h, image_.h); ++y)
    for (int x = std::max(rect.x, 0); x < std::min(rect.x + rect.w, image_.w); ++x)
      std::ranges::copy(color, image_.at(x, y));
}

void Canvas::draw_rect(const Rect& rect, int thickness, Color color) {
  const auto [x, y, w, h] = rect;
  fill_rect({.x = x, .y = y, .w = w, .h = thickness}, color);
  fill_rect({.x = x, .y = y + h - thickness, .w = w, .h = thickness}, color);
  fill_rect({.x = x, .y = y, .w = thickness, .h = h}, color);
  fill_rect({.x = x + w - thickness, .y = y, .w = thickness, .h = h}, color);
}

void Canvas::draw_line(float x0, float y0, float x1, float y1, int thickness, Color color) {
  const int step_count = 1 + static_cast<int>(std::max(std::abs(x1 - x0), std::abs(y1 - y0)));
  for (int step = 0; step <= step_count; ++step) {
    const float t = static_cast<float>(step) / static_cast<float>(step_count);
    fill_rect({.x = static_cast<int>(std::lerp(x0, x1, t)) - thickness / 2,
               .y = static_cast<int>(std::lerp(y0, y1, t)) - thickness / 2,
               .w = thickness,
               .h = thickness},
              color);
  }
}

void Canvas::draw_text(int x, int y, int height, std::string_view utf8_text, Color color) {
  const Font& builtin_font = select_font(U' ', nullptr);
  int ascent = 0;
  stbtt_GetFontVMetrics(&builtin_font, &ascent, nullptr, nullptr);
  const int baseline =
      y + static_cast<int>(std::lround(static_cast<float>(ascent) * get_font_scale(builtin_font, height)));
  layout_text(height, utf8_text, fallback_font_, [&](const Font& font, float scale, int code_point, int pen_x) {
    Rect glyph;
    std::uint8_t* coverage =
        stbtt_GetCodepointBitmap(&font, scale, scale, code_point, &glyph.w, &glyph.h, &glyph.x, &glyph.y);
    const int left = x + pen_x + glyph.x;
    const int top = baseline + glyph.y;
    for (int row = std::max(0, -top); coverage && row < std::min(glyph.h, image_.h - top); ++row)
      for (int column = std::max(0, -left); column < std::min(glyph.w, image_.w - left); ++column) {
        std::uint8_t* pixel = image_.at(left + column, top + row);
        for (int c = 0; c < 3; ++c) pixel[c] += (color[c] - pixel[c]) * coverage[row * glyph.w + column] / 255;
      }
    stbtt_FreeBitmap(coverage, nullptr);
  });
}

int Canvas::measure_text_width(int height, std::string_view utf8_text) const {
  return layout_text(height, utf8_text, fallback_font_, [](const auto&...) {});
}

}  // namespace nightjar
