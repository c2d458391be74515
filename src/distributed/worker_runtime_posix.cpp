#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "distributed/spawn_posix.hpp"
#include "distributed/worker_runtime.hpp"

namespace nightjar {

std::optional<std::string> read_worker_launch_config() {
  const char* launch_config = std::getenv(launch_config_variable);
  if (!launch_config) return std::nullopt;
  prctl(PR_SET_NAME, program_invocation_short_name);  // for ps and top, which would show "exe"
  return launch_config;
}

// Messages are NUL-terminated, since error messages and paths may contain any other byte.
void send_to_supervisor(const std::string& message) {
  const char* descriptor_text = std::getenv(pipe_variable);
  if (!descriptor_text || write(std::stoi(descriptor_text), message.c_str(), message.size() + 1) < 0) exit_worker(1);
}

void exit_worker(int exit_status) {
  static_cast<void>(std::fflush(nullptr));
  _exit(exit_status);
}

void unblock_stop_signals() { set_stop_signal_mask(SIG_UNBLOCK); }

}  // namespace nightjar
