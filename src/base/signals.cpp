#include "base/signals.hpp"

#include <atomic>
#include <csignal>

namespace nightjar {
namespace {

// A signal handler can access only global state.
std::atomic<int> first_stop_signal = 0, interrupt_count = 0, deferral_count = 0;
std::atomic<bool> pipe_broken = false;

}  // namespace

SignalDeferralGuard::SignalDeferralGuard() noexcept { ++deferral_count; }
SignalDeferralGuard::~SignalDeferralGuard() { --deferral_count; }

bool record_stop_signal(int signal_number) {
  int no_signal = 0;
  first_stop_signal.compare_exchange_strong(no_signal, signal_number);
  if (signal_number == SIGINT) ++interrupt_count;
  return deferral_count > 0;
}

bool record_broken_pipe() {
  pipe_broken = true;
  return deferral_count > 0;
}

int get_stop_signal() { return first_stop_signal; }
bool was_interrupted_twice() { return interrupt_count > 1; }
bool had_broken_pipe() { return pipe_broken; }

void throw_if_interrupted() {
  if (get_stop_signal() != 0) throw Interrupted();
}

}  // namespace nightjar
