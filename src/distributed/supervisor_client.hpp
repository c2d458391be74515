#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "distributed/protocol.hpp"

namespace nightjar {

/// A worker's connection to its supervisor process. Its watchdog thread sends heartbeats, and exits the process if
/// training or an NCCL call stalls. All methods are thread-safe.
class SupervisorClient {
 public:
  explicit SupervisorClient(std::chrono::seconds timeout);

  void send_message(MessageType message_type, std::string_view payload = {});
  [[noreturn]] void exit_with_error(MessageType message_type, std::string_view message);

  /// Call this after all inputs have been validated. Later errors are retryable.
  void report_training_started();
  [[nodiscard]] bool has_training_started() const { return training_started_; }
  /// Sets the weights that a restart loads. If `is_checkpoint`, the restart resumes from them; otherwise they are the
  /// initial weights at a new path. Only rank 0 knows the path; the other ranks pass an empty one.
  void set_restart_weights(const Path& weights_path, bool is_checkpoint);

  /// Resets the watchdog's progress timeout.
  void report_progress() { made_progress_ = true; }
  /// The progress timeout is suspended while the worker is blocked, for example on other ranks.
  void set_blocked(bool blocked) { blocked_ = blocked; }

  /// Marks the start and end of an NCCL call. A call that times out triggers restart_without_nccl().
  void set_nccl_call_active(bool active) { nccl_call_id_ = active ? ++nccl_call_count_ : 0; }
  /// Exits the process, which is the only way to cancel a hung NCCL kernel.
  [[noreturn]] void restart_without_nccl(std::string_view cause) { exit_with_error(MessageType::nccl_error, cause); }

 private:
  /// Called once per heartbeat.
  void check_nccl_timeout();
  void run_watchdog(const std::stop_token& stop_token);

  std::mutex mutex_;
  std::atomic<bool> made_progress_ = false, blocked_ = false, training_started_ = false;
  int min_timeout_ticks_;
  std::chrono::seconds nccl_timeout_;
  std::atomic<std::int64_t> nccl_call_count_ = 0, nccl_call_id_ = 0;  // the ID is 0 between calls
  std::int64_t previous_call_id_ = 0;
  int nccl_call_ticks_ = 0;
  std::jthread watchdog_;  // declared last, because it uses the other members
};

}  // namespace nightjar
