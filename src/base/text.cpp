#include "base/text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/error.hpp"
#include "base/system.hpp"

namespace nightjar {
namespace {

int compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<int> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (const char character : a) {
    int diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const int substitution_cost = diagonal + (character == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substitution_cost, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> read_lines(const Path& path, std::size_t max_bytes) {
  return read_lines(InputFile(path), max_bytes);
}

std::vector<std::string> read_lines(InputFile file, std::size_t max_bytes) {
  const std::string name = file.get_path().string();
  const std::string text = read_text(std::move(file), max_bytes);
  // The line count is limited too, because even an empty line costs a std::string.
  const std::size_t max_line_count = max_bytes / 16;
  if (std::cmp_greater(std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r')), max_line_count))
    throw Error("{}: exceeds the limit of {} lines for this file type", name, max_line_count);
  std::vector<std::string> lines = split_lines(text);
  if (const auto line =
          std::ranges::find_if(lines, [](const std::string& candidate) { return candidate.size() > max_line_bytes; });
      line != lines.end())
    throw Error({.file = name, .line = static_cast<int>(line - lines.begin()) + 1},
                "line exceeds the length limit of {} KiB; check that the path is correct", max_line_bytes >> 10);
  return lines;
}

std::string read_text(InputFile file, std::size_t max_bytes) {
  const Path& path = file.get_path();
  std::string text = file.read_to_end(max_bytes);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    std::optional<std::string> decoded = os::from_utf16(std::move(text));
    if (!decoded)
      throw Error("{}: has a UTF-16 byte-order mark but is not valid UTF-16; save it as UTF-8", path.string());
    text = *std::move(decoded);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);  // the UTF-8 byte-order mark
  if (text.contains('\0'))
    throw Error("{}: not a text file. Check the order of the arguments, or save it as UTF-8", path.string());
  return text;
}

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.emplace_back(trim(text.substr(0, end)));
    text.remove_prefix(end);
    text.remove_prefix(std::min(text.size(), std::size_t{text.starts_with("\r\n") ? 2U : 1U}));
  }
  return lines;
}

// std::filesystem::path has the only Unicode conversion in the standard library that is not deprecated.
std::optional<std::u32string> decode_utf8(std::string_view text) try {
  return Path(std::u8string(text.begin(), text.end())).u32string();
} catch (const std::system_error&) {
  return std::nullopt;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view whitespace = " \t\r\n";
  constexpr std::string_view no_break_space = "\u00a0";  // common in text copied from web pages
  while (!text.empty() && (whitespace.contains(text.front()) || text.starts_with(no_break_space)))
    text.remove_prefix(whitespace.contains(text.front()) ? 1 : no_break_space.size());
  while (!text.empty() && (whitespace.contains(text.back()) || text.ends_with(no_break_space)))
    text.remove_suffix(whitespace.contains(text.back()) ? 1 : no_break_space.size());
  return text;
}

std::string_view unquote(std::string_view text) {
  const bool is_quoted =
      text.size() >= 2 && text.front() == text.back() && (text.front() == '"' || text.front() == '\'');
  return is_quoted ? text.substr(1, text.size() - 2) : text;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& character : lower)
    if (character >= 'A' && character <= 'Z') character += 'a' - 'A';
  return lower;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (const std::string_view token = trim(text.substr(0, end)); !token.empty()) tokens.push_back(token);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return tokens;
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const char* end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, value);
  if (!result.ptr || result.ec != std::errc{} || result.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string format_suggestion(std::string_view word, std::span<const std::string_view> choices) {
  if (choices.empty() || word.size() > 100) return {};
  const auto get_distance = [&](std::string_view choice) {
    return compute_edit_distance(to_lower(word), to_lower(choice));
  };
  const std::string_view closest = std::ranges::min(choices, {}, get_distance);
  const bool is_close = std::cmp_less_equal(get_distance(closest), std::max(word.size(), closest.size()) / 2);
  return is_close ? format_text("; did you mean {}?", closest) : "";
}

}  // namespace nightjar
