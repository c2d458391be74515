#include "base/thread_pool.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

#include "base/system.hpp"

namespace nightjar {
namespace {

/// Long enough to cover the gap between two layers, and short enough to waste little CPU time on a shared core.
constexpr auto spin_duration = std::chrono::microseconds(60);

/// Spins, then sleeps, until `value` differs from `old_value`. It never yields, because on a contended core each yield
/// costs a full time slice.
void wait_for_change(const std::atomic<int>& value, int old_value, std::atomic<int>& sleeper_count) {
  const auto deadline = std::chrono::steady_clock::now() + spin_duration;
  do {
    for (int spin = 0; spin < 64; ++spin) {
      if (value.load(std::memory_order_acquire) != old_value) return;
      hwy::Pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  ++sleeper_count;
  while (value.load() == old_value) os::futex_wait(value, old_value);
  --sleeper_count;
}

/// Call this after changing `value`. std::atomic::wait is not used because it yields before it sleeps.
void wake_sleepers(const std::atomic<int>& value, const std::atomic<int>& sleeper_count) {
  if (sleeper_count.load() > 0) os::futex_wake_all(value);
}

}  // namespace

ThreadPool::ThreadPool(int thread_count) : queues_(std::max(thread_count, 1)), fork_count_(os::get_fork_count()) {
  try {
    start_workers();
  } catch (...) {
    stop_workers();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  discard_workers_if_forked();
  stop_workers();
}

void ThreadPool::start_workers() {
  for (int thread_index = 1; thread_index < size(); ++thread_index)
    workers_.emplace_back([this, thread_index] { run_worker(thread_index); });
}

// A forked child inherits the std::jthread objects but not the threads, so it must neither join nor detach them.
bool ThreadPool::discard_workers_if_forked() {
  if (fork_count_ == os::get_fork_count()) return false;
  fork_count_ = os::get_fork_count();
  for (std::jthread& worker : workers_) std::construct_at(&worker);  // resets it without its destructor
  workers_.clear();
  sleeping_worker_count_ = 0;
  return true;
}

void ThreadPool::stop_workers() {
  stopping_ = true;
  ++epoch_;
  wake_sleepers(epoch_, sleeping_worker_count_);
}

void ThreadPool::run(int task_count, const void* body, InvokeFunction invoke) {
  if (task_count <= 1 || size() == 1) {
    for (int task_index = 0; task_index < task_count; ++task_index) invoke(body, task_index, 0);
    return;
  }
  if (discard_workers_if_forked()) start_workers();
  body_ = body;
  invoke_ = invoke;
  remaining_task_count_.store(task_count, std::memory_order_relaxed);
  const auto get_first_task = [&](int thread_index) {
    return (static_cast<std::uint64_t>(task_count) * thread_index + size() - 1) / size();
  };
  for (int thread_index = 0; thread_index < size(); ++thread_index)
    queues_[thread_index].range.store(get_first_task(thread_index + 1) << 32 | get_first_task(thread_index),
                                      std::memory_order_release);
  ++epoch_;
  wake_sleepers(epoch_, sleeping_worker_count_);
  run_available_tasks(0);
  while (const int remaining_count = remaining_task_count_.load(std::memory_order_acquire))
    wait_for_change(remaining_task_count_, remaining_count, sleeping_caller_count_);
  if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
}

// `body_` is read only after a task has been claimed, and run() cannot return before that task is counted as complete.
// A worker that wakes late therefore sees either empty queues or the current loop.
void ThreadPool::run_available_tasks(int thread_index) {
  int completed_count = 0;
  for (int queue_offset = 0; queue_offset < size(); ++queue_offset) {
    auto& range = queues_[(thread_index + queue_offset) % size()].range;
    std::uint64_t current_range = range.load(std::memory_order_relaxed);
    while (static_cast<std::uint32_t>(current_range) < current_range >> 32) {
      const bool is_own_queue = queue_offset == 0;  // other threads' tasks are stolen from the end of the range
      const std::uint64_t new_range = is_own_queue ? current_range + 1 : current_range - (std::uint64_t{1} << 32);
      if (!range.compare_exchange_weak(current_range, new_range, std::memory_order_acquire, std::memory_order_relaxed))
        continue;
      run_task(static_cast<int>(is_own_queue ? static_cast<std::uint32_t>(current_range) : new_range >> 32),
               thread_index);
      ++completed_count;
      current_range = range.load(std::memory_order_relaxed);
    }
  }
  if (completed_count > 0 && remaining_task_count_.fetch_sub(completed_count) == completed_count)
    wake_sleepers(remaining_task_count_, sleeping_caller_count_);
}

void ThreadPool::run_task(int task_index, int thread_index) {
  try {
    invoke_(body_, task_index, thread_index);
  } catch (...) {
    const std::scoped_lock lock(exception_mutex_);
    if (!exception_ || task_index < failed_task_index_) {
      exception_ = std::current_exception();
      failed_task_index_ = task_index;
    }
  }
}

void ThreadPool::run_worker(int thread_index) {
  for (;;) {
    const int epoch = epoch_.load(std::memory_order_acquire);
    if (stopping_) return;
    run_available_tasks(thread_index);
    wait_for_change(epoch_, epoch, sleeping_worker_count_);
  }
}

}  // namespace nightjar
