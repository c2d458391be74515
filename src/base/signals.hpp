#pragma once

// The executable's handler for SIGINT, SIGTERM, SIGHUP and SIGPIPE. The library installs no handlers.

#include <stdexcept>

namespace nightjar {

/// After this call, a signal terminates the process immediately unless a SignalDeferralGuard exists. If SIGHUP is
/// ignored, as under nohup, it stays ignored. Implemented separately for each operating system.
void install_signal_handlers();

/// While a guard exists, a signal is only recorded, and after a stop signal stdin returns end of file. A write to a
/// closed pipe or socket fails instead of terminating the process. The guard must be short-lived, or its owner must
/// poll get_stop_signal().
class SignalDeferralGuard {
 public:
  SignalDeferralGuard() noexcept;
  SignalDeferralGuard(const SignalDeferralGuard& /*other*/) noexcept : SignalDeferralGuard() {}
  SignalDeferralGuard& operator=(const SignalDeferralGuard&) = default;
  ~SignalDeferralGuard();
};

/// Async-signal-safe, for use by the handler. Both return whether signals are currently deferred.
bool record_stop_signal(int signal_number);
bool record_broken_pipe();

/// Returns the number of the first stop signal received, or 0.
int get_stop_signal();
bool was_interrupted_twice();
bool had_broken_pipe();

/// Not derived from Error, so that handlers for invalid input do not catch it.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted by a signal") {}
};

void throw_if_interrupted();

}  // namespace nightjar
