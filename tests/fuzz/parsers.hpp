#pragma once

#include <span>

#include "base/files.hpp"

namespace nightjar::test {

/// A parser of user-supplied files, wrapped for the property tests and the fuzzer.
struct Parser {
  std::string_view name;
  /// Returns the content of a valid file.
  std::string (*create_sample)();
  /// Parses `bytes` as a file in `directory`. Invalid input throws Error; any other exception is a bug.
  void (*parse)(const Path& directory, std::string_view bytes);
};

std::span<const Parser> get_parsers();

}  // namespace nightjar::test
