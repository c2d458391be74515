#pragma once

#include <functional>
#include <vector>

#include "base/files.hpp"

namespace nightjar {

/// Returns the sorted paths, which start with `root`, of all entries under `root` that are not directories. Broken
/// symbolic links are included, so that callers can report them.
///
/// Symbolic links to directories are followed, except to an ancestor of the link. Each directory is visited once,
/// through the path with the fewest links. Entries whose names start with '.' are skipped, and so are `lost+found` and
/// the subdirectories for which `is_excluded` returns true. Throws if a directory cannot be read.
std::vector<Path> list_files_recursively(const Path& root, const std::function<bool(const Path&)>& is_excluded = {});

}  // namespace nightjar
