#pragma once

#include "base/files.hpp"

namespace nightjar {

/// Returns directory / name. Library code uses this because libstdc++'s operator/ can crash if an allocation fails.
inline Path join_path(const Path& directory, const Path& name) {
  if (directory.empty() || name.has_root_path()) return name;
  return directory.string() + (directory.has_filename() ? "/" : "") + name.string();
}

}  // namespace nightjar
