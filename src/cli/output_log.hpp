#pragma once

#include "base/files.hpp"

namespace nightjar::cli {

/// For -log: from now on, everything that this process prints to stdout and stderr is also appended to `path`.
/// Implemented separately for each operating system.
void start_output_log(const Path& path);

}  // namespace nightjar::cli
