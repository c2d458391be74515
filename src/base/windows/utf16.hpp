#pragma once

#include <windows.h>

#include <optional>
#include <string>
#include <string_view>

namespace nightjar::os {

/// Conversions between UTF-8 and the UTF-16 of the Windows API. to_utf8() returns nullopt if `text` is invalid.
std::optional<std::string> to_utf8(std::wstring_view text);
std::wstring to_utf16(std::string_view text);

}  // namespace nightjar::os
