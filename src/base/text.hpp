#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace nightjar {

/// File size limits. Image lists may be much larger than other text files.
constexpr std::size_t max_text_bytes = std::size_t{16} << 20, max_list_bytes = std::size_t{1} << 30;
constexpr std::size_t max_line_bytes = 1 << 17;

/// Reads a text file and returns it as UTF-8. A file with a UTF-16 byte-order mark is converted.
std::string read_text(InputFile file, std::size_t max_bytes = max_text_bytes);
/// Returns the trimmed lines, including blank ones, so element i is line i + 1. Accepts LF, CRLF and CR line endings.
std::vector<std::string> read_lines(const Path& path, std::size_t max_bytes = max_text_bytes);
std::vector<std::string> read_lines(InputFile file, std::size_t max_bytes = max_list_bytes);
std::vector<std::string> split_lines(std::string_view text);

/// Returns nullopt if `text` is not valid UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text);

std::string_view trim(std::string_view text);
/// Removes one pair of enclosing single or double quotes, if present.
std::string_view unquote(std::string_view text);
std::string to_lower(std::string_view text);
/// Splits at any character in `separators`, trims the tokens, and drops empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Returns nullopt unless all of `text` is a finite number. Independent of the locale.
std::optional<double> parse_number(std::string_view text);

/// Returns "; did you mean X?" for the choice with the smallest edit distance to `word`, or "" if none is close.
std::string format_suggestion(std::string_view word, std::span<const std::string_view> choices);

}  // namespace nightjar
