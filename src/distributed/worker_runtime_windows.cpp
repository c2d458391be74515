#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "base/signals.hpp"
#include "distributed/spawn_windows.hpp"
#include "distributed/worker_runtime.hpp"

namespace nightjar {
namespace {

HANDLE supervisor_pipe = nullptr;

}  // namespace

std::optional<std::string> read_worker_launch_config() {
  const wchar_t* value = _wgetenv(worker_variable);
  if (!value) return std::nullopt;
  std::istringstream fields(os::to_utf8(value).value_or(""));
  std::intptr_t pipe = 0;
  std::intptr_t stop_event = 0;
  std::string launch_config;
  std::getline(fields >> pipe >> stop_event, launch_config, '\0');
  supervisor_pipe = to_handle(pipe);
  std::thread([=] {
    if (WaitForSingleObject(to_handle(stop_event), INFINITE) == WAIT_OBJECT_0) record_stop_signal(SIGTERM);
  }).detach();
  return launch_config;
}

void send_to_supervisor(const std::string& message) {
  if (DWORD byte_count = 0; WriteFile(supervisor_pipe, message.c_str(), message.size() + 1, &byte_count, nullptr) == 0)
    exit_worker(1);
}

void exit_worker(int exit_status) {
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(exit_status);
}

void unblock_stop_signals() {}

}  // namespace nightjar
