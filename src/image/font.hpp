#pragma once

#include <memory>
#include <string_view>

#include "base/files.hpp"

struct stbtt_fontinfo;  // NOLINT(readability-identifier-naming): the library's name

namespace nightjar {

using Font = stbtt_fontinfo;

/// Loads the first font of a TrueType or OpenType file.
std::shared_ptr<const Font> load_font(const Path& path);

/// Returns `fallback` if it is not null and the built-in font has no glyph for `code_point`, else the built-in font.
const Font& select_font(char32_t code_point, const Font* fallback);

/// Returns false if a glyph is missing, or if the script needs shaping or right-to-left layout, which Canvas lacks.
bool can_render_text(std::string_view text, const Font* fallback);

}  // namespace nightjar
