#pragma once

// The environment variables and the signal mask that a worker inherits from its supervisor.

#include <csignal>
#include <initializer_list>

namespace nightjar {

constexpr const char* launch_config_variable = "NIGHTJAR_WORKER";  // a serialized WorkerLaunchConfig
constexpr const char* pipe_variable = "NIGHTJAR_WORKER_PIPE";      // the descriptor of the pipe to the supervisor

/// `how` is SIG_BLOCK or SIG_UNBLOCK.
inline void set_stop_signal_mask(int how) {
  sigset_t signal_set;
  sigemptyset(&signal_set);
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signal_set, signal_number);
  pthread_sigmask(how, &signal_set, nullptr);
}

}  // namespace nightjar
