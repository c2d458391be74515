#include "data/json_output.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace nightjar {

std::string replace_invalid_utf8(std::string_view text) { return nlohmann::json::parse(to_json_string(text)); }

std::string to_json_string(std::string_view text) { return serialize_json(nlohmann::json(text)); }

std::string to_json_array(std::span<const std::string> texts) { return serialize_json(nlohmann::json(texts)); }

double round_to_decimals(double value, int decimal_count) {
  double scale = 1;
  for (int i = 0; i < decimal_count; ++i) scale *= 10;
  return std::nearbyint(value * scale) / scale;
}

}  // namespace nightjar
