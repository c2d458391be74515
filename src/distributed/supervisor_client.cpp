#include "distributed/supervisor_client.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/format.hpp"
#include "distributed/worker_runtime.hpp"

namespace nightjar {
namespace {

constexpr std::chrono::milliseconds heartbeat_interval{250};
/// NCCL is called only after a barrier, so its timeout can be much shorter than -timeout.
constexpr std::chrono::seconds max_nccl_timeout{60};

}  // namespace

SupervisorClient::SupervisorClient(std::chrono::seconds timeout)
    : min_timeout_ticks_(static_cast<int>(timeout / 2. / heartbeat_interval)),
      nccl_timeout_(std::min(timeout, max_nccl_timeout)),
      watchdog_([this](const std::stop_token& stop_token) { run_watchdog(stop_token); }) {}

void SupervisorClient::send_message(MessageType message_type, std::string_view payload) {
  const std::scoped_lock lock(mutex_);
  send_to_supervisor(format_text("{}{}", std::to_underlying(message_type), payload));
}

void SupervisorClient::exit_with_error(MessageType message_type, std::string_view message) {
  send_message(message_type, message);
  exit_worker(1);
}

void SupervisorClient::report_training_started() {
  made_progress_ = false;
  training_started_ = true;
  send_message(MessageType::training_started);
}

void SupervisorClient::set_restart_weights(const Path& weights_path, bool is_checkpoint) {
  send_message(is_checkpoint ? MessageType::checkpoint_saved : MessageType::weights_moved, weights_path.string());
}

void SupervisorClient::check_nccl_timeout() {
  const std::int64_t call_id = nccl_call_id_;
  nccl_call_ticks_ = call_id != 0 && call_id == previous_call_id_ ? nccl_call_ticks_ + 1 : 0;
  previous_call_id_ = call_id;
  if (nccl_call_ticks_ * heartbeat_interval >= nccl_timeout_)
    restart_without_nccl(format_text("a call did not complete within {}", nccl_timeout_));
}

// Timeouts count heartbeats (ticks), not wall-clock time, so a suspended run is not reported as hung. The progress
// timeout is max(timeout / 2, 10 * the longest gap between progress reports). The first micro-batch has no timeout.
void SupervisorClient::run_watchdog(const std::stop_token& stop_token) {
  int idle_ticks = 0;
  int max_progress_gap_ticks = -1;  // -1 until the first progress report
  for (; !stop_token.stop_requested(); std::this_thread::sleep_for(heartbeat_interval)) {
    send_message(MessageType::heartbeat);
    check_nccl_timeout();
    if (!training_started_ || blocked_) continue;
    if (made_progress_.exchange(false))
      max_progress_gap_ticks = std::max(max_progress_gap_ticks, std::exchange(idle_ticks, 0));
    if (++idle_ticks <= std::max(min_timeout_ticks_, 10 * max_progress_gap_ticks) || max_progress_gap_ticks < 0)
      continue;
    send_message(MessageType::retryable_error,
                 format_text("no training progress for {}",
                             std::chrono::round<std::chrono::seconds>(idle_ticks * heartbeat_interval)));
    std::_Exit(1);  // flushing could hang too
  }
}

}  // namespace nightjar
