#include "model/section.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.hpp"

namespace nightjar {
namespace {

constexpr std::size_t max_key_count = 1000;
constexpr std::size_t max_section_count = 5000;

std::string_view strip_comment(std::string_view text) { return trim(text.substr(0, text.find_first_of("#;"))); }

std::string_view truncate_for_message(std::string_view line) { return line.substr(0, 60); }

}  // namespace

void Section::add_line(std::string_view line, int line_number, const LogCallback& warn) {
  if (strip_comment(line).empty()) return;
  const Location location{.file = location_.file, .line = line_number};
  const std::size_t equals_index = line.find('=');
  if (equals_index == std::string_view::npos || equals_index == 0)
    throw Error(location, "expected key=value, found '{}'; start a comment with #", truncate_for_message(line));
  if (entries_.size() == max_key_count)
    throw Error(location, "more than the limit of {} keys in one section", max_key_count);
  Entry entry{.key = to_lower(trim(line.substr(0, equals_index))),
              .value = std::string(trim(line.substr(equals_index + 1))),
              .line_number = line_number};
  const Entry* existing = find_entry(entry.key);
  if (!existing) {
    entries_.push_back(std::move(entry));
  } else if (strip_comment(existing->value) != strip_comment(entry.value)) {
    warn(format_text("{}: {}={} has no effect, because line {} already sets {}={}", location.to_string(), entry.key,
                     entry.value, existing->line_number, entry.key, existing->value));
  }
}

Location Section::get_location(std::string_view key) const {
  const Entry* entry = find_entry(key);
  return {.file = location_.file, .line = entry ? entry->line_number : location_.line};
}

const Section::Entry* Section::find_entry(std::string_view key) const {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  return entry == entries_.end() ? nullptr : &*entry;
}

std::optional<std::string_view> Section::consume_value(std::string_view key) {
  known_keys_.push_back(key);
  const Entry* entry = find_entry(key);
  if (!entry) return std::nullopt;
  return unquote(strip_comment(entry->value));
}

double Section::parse_number_in_range(std::string_view key, std::string_view value, double min_value, double max_value,
                                      bool require_integer) const {
  const auto parsed = parse_number(value);
  if (!parsed || (require_integer && *parsed != std::floor(*parsed)))
    throw Error(get_location(key), "{} must be {}, found '{}'{}", key, require_integer ? "an integer" : "a number",
                truncate_for_message(value),
                !require_integer && value.contains(',') ? "; use '.' as the decimal separator" : "");
  if (*parsed < min_value) throw Error(get_location(key), "{} must be at least {:g}, found {}", key, min_value, value);
  if (*parsed > max_value) throw Error(get_location(key), "{} must be at most {:g}, found {}", key, max_value, value);
  return *parsed;
}

int Section::get_int(std::string_view key, int default_value, int min_value, int max_value) {
  const auto value = consume_value(key);
  return value ? static_cast<int>(parse_number_in_range(key, *value, min_value, max_value, /*require_integer=*/true))
               : default_value;
}

float Section::get_float(std::string_view key, float default_value, float min_value, float max_value) {
  const auto value = consume_value(key);
  return value ? static_cast<float>(parse_number_in_range(key, *value, min_value, max_value, /*require_integer=*/false))
               : default_value;
}

std::vector<int> Section::get_int_list(std::string_view key) {
  std::vector<int> values;
  for (const std::string_view token : split(consume_value(key).value_or(""), ","))
    values.push_back(
        static_cast<int>(parse_number_in_range(key, token, -no_limit, no_limit, /*require_integer=*/true)));
  return values;
}

std::vector<float> Section::get_float_list(std::string_view key, float min_value) {
  std::vector<float> values;
  for (const std::string_view token : split(consume_value(key).value_or(""), ","))
    values.push_back(static_cast<float>(
        parse_number_in_range(key, token, min_value, std::numeric_limits<float>::max(), /*require_integer=*/false)));
  return values;
}

std::optional<std::string> Section::get_string(std::string_view key) {
  known_keys_.push_back(key);
  const Entry* entry = find_entry(key);
  if (!entry) return std::nullopt;
  // A path may contain '#' or ';', so they start a comment only after whitespace and outside quotes.
  const std::string_view value = entry->value;
  const bool is_quoted = value.starts_with('"') || value.starts_with('\'');
  const std::size_t search_start = is_quoted ? value.find(value.front(), 1) : 0;
  const std::size_t comment_start = std::min({value.find(" #", search_start), value.find("\t#", search_start),
                                              value.find(" ;", search_start), value.find("\t;", search_start)});
  const std::string_view content = unquote(trim(value.substr(0, comment_start)));
  if (content.empty()) return std::nullopt;
  return std::string(content);
}

int Section::find_choice_index(std::string_view key, std::string_view default_name,
                               std::span<const std::string_view> choices) {
  const std::string value = to_lower(consume_value(key).value_or(default_name));
  const auto match = std::ranges::find(choices, value);
  if (match != choices.end()) return static_cast<int>(match - choices.begin());
  throw Error(get_location(key), "{}={} is not supported (choose from {}){}", key, truncate_for_message(value),
              choices | std::views::join_with(std::string_view(", ")) | std::ranges::to<std::string>(),
              format_suggestion(value, choices));
}

void Section::ignore_keys(std::initializer_list<std::string_view> keys) { known_keys_.append_range(keys); }

void Section::reject_unsupported_keys(std::initializer_list<std::string_view> keys, std::string_view supported_value) {
  for (const std::string_view key : keys) {
    const std::string_view value = consume_value(key).value_or(supported_value);
    if (value == supported_value || (parse_number(value) && parse_number(value) == parse_number(supported_value)))
      continue;
    throw Error(get_location(key),
                "{}={} is not supported yet, and ignoring it would change the result; remove the line", key,
                truncate_for_message(value));
  }
}

void Section::reject_unknown_keys() const {
  for (const Entry& entry : entries_)
    if (!std::ranges::contains(known_keys_, entry.key))
      throw Error(get_location(entry.key), "unknown key '{}'{}{}", truncate_for_message(entry.key),
                  name_.empty() ? "" : format_text(" in [{}]", name_), format_suggestion(entry.key, known_keys_));
}

std::vector<Section> parse_sections(std::span<const std::string> lines, const std::string& file_name,
                                    const LogCallback& warn) {
  std::vector<Section> sections;
  Location location{.file = file_name};
  for (const std::string& line : lines) {
    ++location.line;
    const std::string_view content = strip_comment(line);
    if (content.starts_with('[')) {
      if (!content.ends_with(']'))
        throw Error(location, "expected [section], found '{}'", truncate_for_message(content));
      // The [net] section does not count as a layer.
      if (sections.size() > max_section_count)
        throw Error(location, "more than the limit of {} layers", max_section_count);
      sections.emplace_back(to_lower(trim(content.substr(1, content.size() - 2))), location);
    } else if (!sections.empty()) {
      sections.back().add_line(line, location.line, warn);
    } else if (!content.empty()) {
      throw Error(location, "a cfg file starts with [net], found '{}'; check the order of the arguments",
                  truncate_for_message(content));
    }
  }
  return sections;
}

}  // namespace nightjar
