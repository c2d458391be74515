#include <csignal>

#include "base/signals.hpp"
#include "base/windows/utf16.hpp"

namespace nightjar {
namespace {

BOOL WINAPI handle_console_event(DWORD event) {
  if (!record_stop_signal(event == CTRL_C_EVENT ? SIGINT : SIGTERM)) return FALSE;
  if (event == CTRL_CLOSE_EVENT) Sleep(INFINITE);  // returning would terminate the process before it saves a checkpoint
  return TRUE;
}

}  // namespace

void install_signal_handlers() { SetConsoleCtrlHandler(handle_console_event, TRUE); }

}  // namespace nightjar
