#include "base/error.hpp"
#include "cli/output_log.hpp"

namespace nightjar::cli {

void start_output_log(const Path& path) {
  throw Error("-log is not supported on Windows; redirect the output with > {} 2>&1", path.string());
}

}  // namespace nightjar::cli
