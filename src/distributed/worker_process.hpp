#pragma once

// The supervisor's side of a worker process. Implemented separately for each operating system.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace nightjar {

/// A child process that runs this executable, and is killed if the parent exits.
class WorkerProcess {
 public:
  /// The child's read_worker_launch_config() returns `launch_config`, and its stdin contains `stdin_data`.
  WorkerProcess(std::span<const std::string> args, const std::string& launch_config, std::string_view stdin_data);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// Returns the complete messages received since the last call. Does not block.
  std::vector<std::string> read_messages() {
    read_pipe();
    std::vector<std::string> messages;
    for (std::size_t end = read_buffer_.find('\0'); end != std::string::npos; end = read_buffer_.find('\0')) {
      messages.push_back(read_buffer_.substr(0, end));
      read_buffer_.erase(0, end + 1);
    }
    return messages;
  }

  /// Returns nullopt while the process runs, "" if it exited successfully, and otherwise a description of the failure.
  const std::optional<std::string>& poll_exit_description();
  void request_stop() const;
  /// Kills the process if it is still running, and waits for it to exit.
  void terminate() noexcept;

 private:
  void read_pipe();

  std::intptr_t process_id_ = -1, pipe_ = -1;
  [[maybe_unused]] std::intptr_t stop_event_ = -1;  // Windows only, in place of SIGTERM
  std::string read_buffer_;
  std::optional<std::string> exit_description_;
};

}  // namespace nightjar
