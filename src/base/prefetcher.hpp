#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

namespace nightjar {

/// Calls make_item(item_index, thread_index) for each item on background threads, at most `prefetch_depth` items ahead
/// of the consumer, and returns the results in order. An item's exception is rethrown by its get_next() call.
template <class Item>
class Prefetcher {
 public:
  Prefetcher(std::int64_t item_count, int thread_count, int prefetch_depth,
             std::function<Item(std::int64_t, int)> make_item)
      : item_count_(item_count), prefetch_depth_(prefetch_depth), make_item_(std::move(make_item)) {
    for (int i = 0; i < thread_count && i < item_count; ++i)
      workers_.emplace_back([this, i](const std::stop_token& stop_token) { run_worker(stop_token, i); });
  }

  /// May be called at most `item_count` times.
  Item get_next() {
    std::unique_lock lock(mutex_);
    queue_changed_.wait(lock, [&] { return !futures_.empty() || enqueue_error_; });
    if (futures_.empty()) std::rethrow_exception(enqueue_error_);
    std::future<Item> item = std::move(futures_.front());
    futures_.pop_front();
    lock.unlock();
    queue_changed_.notify_all();
    return item.get();
  }

 private:
  void run_worker(const std::stop_token& stop_token, int thread_index) {
    for (;;) {
      std::unique_lock lock(mutex_);
      queue_changed_.wait(lock, stop_token,
                          [&] { return next_index_ == item_count_ || std::ssize(futures_) < prefetch_depth_; });
      if (stop_token.stop_requested() || next_index_ == item_count_ || enqueue_error_) return;
      std::packaged_task<Item()> task;
      try {
        task = std::packaged_task<Item()>(
            [this, thread_index, index = next_index_++] { return make_item_(index, thread_index); });
        futures_.push_back(task.get_future());
      } catch (...) {
        enqueue_error_ = std::current_exception();
      }
      const bool is_queued = !enqueue_error_;
      lock.unlock();
      queue_changed_.notify_all();
      if (is_queued) task();
    }
  }

  std::int64_t item_count_, next_index_ = 0;
  int prefetch_depth_;
  std::function<Item(std::int64_t, int)> make_item_;
  std::mutex mutex_;
  std::condition_variable_any queue_changed_;
  std::deque<std::future<Item>> futures_;
  std::exception_ptr enqueue_error_;  // set if an allocation failed while queuing an item
  std::vector<std::jthread> workers_;
};

}  // namespace nightjar
