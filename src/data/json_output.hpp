#pragma once

#include <span>
#include <string>
#include <string_view>

namespace nightjar {

/// Serializes an nlohmann JSON value on one line. Invalid UTF-8 bytes, which file names may contain, become U+FFFD.
template <class Json>
std::string serialize_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string replace_invalid_utf8(std::string_view text);

/// Returns `text` as a quoted JSON string.
std::string to_json_string(std::string_view text);
std::string to_json_array(std::span<const std::string> texts);

/// Shortens a JSON number: the float 0.01 would otherwise be serialized as 0.009999999776482582.
double round_to_decimals(double value, int decimal_count);

}  // namespace nightjar
