#pragma once

// The operating system services that a worker process uses. Implemented separately for each operating system.

#include <optional>
#include <string>

namespace nightjar {

/// Returns the serialized WorkerLaunchConfig, or nullopt if this process is not a worker.
std::optional<std::string> read_worker_launch_config();
/// A worker starts with the stop signals blocked, and calls this once it holds a SignalDeferralGuard.
void unblock_stop_signals();
void send_to_supervisor(const std::string& message);
/// Exits without running destructors, which could block on a peer or a device.
[[noreturn]] void exit_worker(int exit_status);

}  // namespace nightjar
