#pragma once

#include <cstdlib>

#include "base/paths.hpp"

namespace nightjar {

/// The user's cache directory for this project, which need not exist. Empty if the environment specifies none.
inline Path get_cache_directory() {
  if (const char* directory = std::getenv("XDG_CACHE_HOME"); directory && *directory)
    return join_path(directory, "nightjar");
  if (const char* home = std::getenv("HOME"); home && *home) return join_path(home, ".cache/nightjar");
  if (const char* directory = std::getenv("LOCALAPPDATA"); directory && *directory)
    return join_path(directory, "nightjar");
  return {};
}

}  // namespace nightjar
