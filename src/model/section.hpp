#pragma once

#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/named.hpp"

namespace nightjar {

/// The `key=value` lines of one cfg section, or of a whole .data file. Reading a key validates its value and marks the
/// key as known, so that reject_unknown_keys() can report misspelled keys.
class Section {
 public:
  static constexpr int no_limit = std::numeric_limits<int>::max();

  Section(std::string name, Location location) : name_(std::move(name)), location_(std::move(location)) {}

  /// Adds one line, unless it is blank or a comment. If a key is duplicated, the first value is used, as in Darknet.
  void add_line(std::string_view line, int line_number, const LogCallback& warn);

  [[nodiscard]] const std::string& get_name() const { return name_; }
  /// The location of `key`, or of the section header if the key is absent.
  [[nodiscard]] Location get_location(std::string_view key = {}) const;
  [[nodiscard]] bool has_key(std::string_view key) const { return find_entry(key) != nullptr; }

  int get_int(std::string_view key, int default_value, int min_value = 0, int max_value = no_limit);
  bool get_bool(std::string_view key, bool default_value = false) { return get_int(key, default_value ? 1 : 0) != 0; }
  float get_float(std::string_view key, float default_value, float min_value = 0,
                  float max_value = std::numeric_limits<float>::max());
  std::vector<int> get_int_list(std::string_view key);
  std::vector<float> get_float_list(std::string_view key, float min_value = 0);
  /// For a path or other free text. Returns nullopt if the key is absent or its value is empty.
  std::optional<std::string> get_string(std::string_view key);

  /// Returns the value of the row of `choices`, a table of Named values, that the key names.
  template <class Table>
  auto get_choice(std::string_view key, std::string_view default_name, const Table& choices) {
    std::vector<std::string_view> names;
    names.reserve(std::size(choices));
    for (const auto& choice : choices) names.emplace_back(choice.name);
    return choices[find_choice_index(key, default_name, names)].value;
  }

  /// Marks `keys` as known. They have no effect on the result.
  void ignore_keys(std::initializer_list<std::string_view> keys);
  /// For unsupported Darknet features: throws if any of `keys` has a value other than `supported_value`.
  void reject_unsupported_keys(std::initializer_list<std::string_view> keys, std::string_view supported_value = "0");
  void reject_unknown_keys() const;

 private:
  int find_choice_index(std::string_view key, std::string_view default_name, std::span<const std::string_view> choices);

  struct Entry {
    std::string key, value;
    int line_number;
  };

  [[nodiscard]] const Entry* find_entry(std::string_view key) const;
  /// Marks `key` as known, and returns its value without quotes or trailing comment.
  std::optional<std::string_view> consume_value(std::string_view key);
  [[nodiscard]] double parse_number_in_range(std::string_view key, std::string_view value, double min_value,
                                             double max_value, bool require_integer) const;

  std::string name_;
  Location location_;
  std::vector<Entry> entries_;
  std::vector<std::string_view> known_keys_;  // keys are string literals
};

/// Splits the lines of a cfg file into its sections.
std::vector<Section> parse_sections(std::span<const std::string> lines, const std::string& file_name,
                                    const LogCallback& warn);

}  // namespace nightjar
