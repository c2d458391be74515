#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "base/signals.hpp"

namespace nightjar {
namespace {

void set_handler(int signal_number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_flags = SA_RESTART;
  action.sa_handler = handler;
  sigaction(signal_number, &action, nullptr);
}

void handle_signal(int signal_number) {
  const int saved_errno = errno;
  if (!(signal_number == SIGPIPE ? record_broken_pipe() : record_stop_signal(signal_number))) {
    set_handler(signal_number, SIG_DFL);
    static_cast<void>(raise(signal_number));
  } else if (signal_number != SIGPIPE) {
    // A read that is blocked on stdin restarts (SA_RESTART) on /dev/null and returns end of file.
    const int null_device = open("/dev/null", O_RDONLY);
    dup2(null_device, STDIN_FILENO);
    close(null_device);
  }
  errno = saved_errno;
}

}  // namespace

void install_signal_handlers() {
  for (const int signal_number : {SIGINT, SIGTERM, SIGPIPE}) set_handler(signal_number, handle_signal);
  // Under nohup, SIGHUP stays ignored.
  if (struct sigaction inherited_action{};
      sigaction(SIGHUP, nullptr, &inherited_action) == 0 && inherited_action.sa_handler != SIG_IGN)
    set_handler(SIGHUP, handle_signal);
  set_handler(SIGXFSZ, SIG_IGN);  // the write fails with EFBIG instead
  set_handler(SIGCHLD, SIG_DFL);  // with an inherited SIG_IGN, the exit status of children would be lost
}

}  // namespace nightjar
