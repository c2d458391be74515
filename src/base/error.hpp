#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/format.hpp"

namespace nightjar {

/// A location in an input file. Line 0 refers to the whole file.
struct Location {
  std::string file;
  int line = 0;

  [[nodiscard]] std::string to_string() const { return line > 0 ? format_text("{}:{}", file, line) : file; }
};

/// An error with a user-facing message that states what is wrong, where, and how to fix it.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(std::format_string<const Args&...> format, const Args&... args)
      : std::runtime_error(format_text(format, args...)) {}

  template <class... Args>
  Error(const Location& location, std::format_string<const Args&...> format, const Args&... args)
      : std::runtime_error(location.to_string() + ": " + format_text(format, args...)) {}
};

/// Receives single-line informational messages or warnings. Only the front ends print.
using LogCallback = std::function<void(std::string_view)>;

}  // namespace nightjar
