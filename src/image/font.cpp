#include "image/font.hpp"

#include <stb/stb_truetype.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

extern "C" const unsigned char nightjar_font[];

namespace nightjar {
namespace {

constexpr std::size_t max_font_bytes = std::size_t{256} << 20;

const Font& get_builtin_font() {
  static const Font font = [] {
    Font info{};
    stbtt_InitFont(&info, nightjar_font, 0);
    return info;
  }();
  return font;
}

bool has_glyph(const Font& font, char32_t code_point) {
  return stbtt_FindGlyphIndex(&font, static_cast<int>(code_point)) != 0;
}

bool needs_complex_layout(char32_t code_point) {
  // Hebrew to Myanmar, with Arabic, the Indic scripts and Thai; Hangul jamo; Khmer and Mongolian; presentation forms.
  constexpr auto ranges = std::to_array<std::pair<char32_t, char32_t>>(
      {{0x590, 0x109f}, {0x1100, 0x11ff}, {0x1780, 0x18af}, {0xfb1d, 0xfdff}, {0xfe70, 0xfefe}});
  return std::ranges::any_of(ranges, [&](const auto& range) {
    const auto [lower_bound, upper_bound] = range;
    return code_point >= lower_bound && code_point <= upper_bound;
  });
}

/// Whether the table directory at `start` and all its tables lie inside the file. stb_truetype checks no bounds.
bool has_complete_tables(std::string_view bytes, std::size_t start) {
  const auto read_big_endian_u32 = [&](std::size_t offset) {
    std::size_t value = 0;
    for (const char byte : bytes.substr(offset, 4)) value = value << 8 | static_cast<std::uint8_t>(byte);
    return value;
  };
  // The 12-byte header has the 16-bit table count at byte 4. Each 16-byte entry ends with an offset and a length.
  if (start + 12 > bytes.size()) return false;
  const std::size_t end = start + 12 + 16 * (read_big_endian_u32(start + 4) >> 16);
  for (std::size_t entry = start + 12; entry < end; entry += 16)
    if (end > bytes.size() || read_big_endian_u32(entry + 8) + read_big_endian_u32(entry + 12) > bytes.size())
      return false;
  return true;
}

}  // namespace

std::shared_ptr<const Font> load_font(const Path& path) {
  struct LoadedFont : Font {
    std::string bytes;
  };
  const auto font = std::make_shared<LoadedFont>();
  font->bytes = InputFile(path).read_to_end(max_font_bytes);
  const auto* data = reinterpret_cast<const unsigned char*>(font->bytes.data());
  const int start = font->bytes.size() >= 16 ? stbtt_GetFontOffsetForIndex(data, 0) : -1;
  if (start < 0 || !has_complete_tables(font->bytes, start) || stbtt_InitFont(font.get(), data, start) == 0)
    throw Error("{}: not a complete TrueType or OpenType font with outlines", path.string());
  return font;
}

const Font& select_font(char32_t code_point, const Font* fallback) {
  return fallback && !has_glyph(get_builtin_font(), code_point) ? *fallback : get_builtin_font();
}

bool can_render_text(std::string_view text, const Font* fallback) {
  const std::optional<std::u32string> code_points = decode_utf8(text);
  return code_points && std::ranges::all_of(*code_points, [&](char32_t code_point) {
           return !needs_complex_layout(code_point) && has_glyph(select_font(code_point, fallback), code_point);
         });
}

}  // namespace nightjar
