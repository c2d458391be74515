#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

namespace nightjar {

enum class OverflowPolicy : std::uint8_t { block, drop_oldest };

/// A thread-safe FIFO queue with a fixed capacity.
template <class Item>
class BoundedQueue {
 public:
  BoundedQueue(std::size_t capacity, OverflowPolicy overflow_policy)
      : capacity_(capacity), overflow_policy_(overflow_policy) {}

  /// Returns false, and discards `item`, if the queue is closed.
  bool push(Item item) {
    std::unique_lock lock(mutex_);
    state_changed_.wait(lock, [&] {
      return is_closed_ || items_.size() < capacity_ || overflow_policy_ == OverflowPolicy::drop_oldest;
    });
    if (is_closed_) return false;
    items_.push_back(std::move(item));
    trim_to_size(capacity_);
    lock.unlock();
    state_changed_.notify_all();
    return true;
  }

  /// Blocks until an item is available. Returns nullopt if the queue is closed and empty, or after `timeout`.
  std::optional<Item> pop(std::chrono::milliseconds timeout = std::chrono::years(100)) {
    std::unique_lock lock(mutex_);
    state_changed_.wait_for(lock, timeout, [&] { return is_closed_ || !items_.empty(); });
    if (items_.empty()) return std::nullopt;
    std::optional<Item> item = std::move(items_.front());
    items_.pop_front();
    lock.unlock();
    state_changed_.notify_all();
    return item;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    state_changed_.notify_all();
  }

  /// The removed items count as dropped.
  void clear() {
    const std::scoped_lock lock(mutex_);
    trim_to_size(0);
  }

  /// Sleeps for `duration`, or until the queue is closed. Returns whether it is still open.
  bool sleep_while_open(std::chrono::milliseconds duration) {
    std::unique_lock lock(mutex_);
    return !state_changed_.wait_for(lock, duration, [&] { return is_closed_; });
  }

  [[nodiscard]] bool is_open() const {
    const std::scoped_lock lock(mutex_);
    return !is_closed_;
  }

  [[nodiscard]] std::int64_t get_dropped_count() const {
    const std::scoped_lock lock(mutex_);
    return dropped_count_;
  }

 private:
  void trim_to_size(std::size_t size) {
    for (; items_.size() > size; ++dropped_count_) items_.pop_front();
  }

  std::size_t capacity_;
  OverflowPolicy overflow_policy_;
  mutable std::mutex mutex_;
  std::condition_variable state_changed_;
  std::deque<Item> items_;
  std::int64_t dropped_count_ = 0;
  bool is_closed_ = false;
};

}  // namespace nightjar
