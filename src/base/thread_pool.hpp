#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace nightjar {

/// Runs parallel loops of short tasks on the calling thread and `thread_count - 1` worker threads, with work stealing.
///
/// Each thread starts with its own contiguous range of tasks, so successive loops over the same data hit the same
/// core's cache, and then steals from the other threads' ranges. A loop waits for its tasks, not for threads, so a
/// sleeping or preempted worker that has claimed no task causes no delay. Between loops, workers spin briefly and then
/// sleep. The process may fork between loops.
class ThreadPool {
 public:
  explicit ThreadPool(int thread_count);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int size() const { return static_cast<int>(queues_.size()); }

  /// Calls body(task_index, thread_index) for each task_index in [0, task_count). If tasks throw, rethrows the
  /// exception of the one with the lowest index. Must not be called concurrently.
  template <class Body>
  void run(int task_count, const Body& body) {
    run(task_count, &body, [](const void* erased_body, int task_index, int thread_index) {
      (*static_cast<const Body*>(erased_body))(task_index, thread_index);
    });
  }

 private:
  using InvokeFunction = void (*)(const void* body, int task_index, int thread_index);

  /// One thread's unclaimed tasks [begin, end): begin is in the low 32 bits of `range`, and end in the high 32 bits.
  struct alignas(64) TaskQueue {
    std::atomic<std::uint64_t> range{0};
  };

  void run(int task_count, const void* body, InvokeFunction invoke);
  void run_available_tasks(int thread_index);
  void run_task(int task_index, int thread_index);
  void run_worker(int thread_index);
  void start_workers();
  bool discard_workers_if_forked();
  void stop_workers();

  std::vector<TaskQueue> queues_;
  int fork_count_;
  alignas(64) std::atomic<int> epoch_{0};  // incremented to wake the workers, for each loop and at shutdown
  std::atomic<int> sleeping_worker_count_{0};
  const void* body_ = nullptr;
  InvokeFunction invoke_ = nullptr;
  std::atomic<bool> stopping_{false};
  alignas(64) std::atomic<int> remaining_task_count_{0};
  std::atomic<int> sleeping_caller_count_{0};
  alignas(64) std::mutex exception_mutex_;
  std::exception_ptr exception_;
  int failed_task_index_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace nightjar
