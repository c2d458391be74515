#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace nightjar {

/// A persistent thread that runs one task at a time.
class BackgroundThread {
 public:
  using Task = std::move_only_function<void()>;

  /// The previous task must have started. `task` must not throw.
  void submit(Task task) {
    {
      const std::scoped_lock lock(mutex_);
      pending_task_ = std::move(task);
    }
    task_submitted_.notify_one();
  }

 private:
  /// Returns a null task if the thread must stop.
  Task wait_for_task(const std::stop_token& stop_token) {
    std::unique_lock lock(mutex_);
    task_submitted_.wait(lock, stop_token, [this] { return pending_task_ != nullptr; });
    return std::exchange(pending_task_, nullptr);
  }

  std::mutex mutex_;
  std::condition_variable_any task_submitted_;
  Task pending_task_;
  std::jthread thread_{[this](const std::stop_token& stop_token) {
    while (Task task = wait_for_task(stop_token)) task();
  }};
};

}  // namespace nightjar
