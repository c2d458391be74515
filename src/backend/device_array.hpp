#pragma once

#include <span>
#include <utility>
#include <vector>

#include "backend/device_memory.hpp"

namespace nightjar {

/// A typed array in device memory.
template <class T>
class DeviceArray {
 public:
  DeviceArray() = default;

  /// Zero-initialized.
  DeviceArray(DeviceMemory& memory, std::size_t count)
      : DeviceArray(memory, count, memory.allocate(count * sizeof(T))) {
    memory.fill_zero(data(), count * sizeof(T));
  }

  DeviceArray(DeviceMemory& memory, std::span<const T> host)
      : DeviceArray(memory, host.size(), memory.allocate(host.size_bytes())) {
    write(host);
  }

  /// Null if the array is empty.
  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(buffer_.get()); }
  [[nodiscard]] std::size_t size() const { return count_; }

  /// Overwrites the first host.size() elements.
  void write(std::span<const T> host) { memory_->upload(std::as_bytes(host), data()); }
  void read(std::span<T> host) const { memory_->download(data(), std::as_writable_bytes(host)); }

  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> host(count_);
    if (count_ > 0) read(host);
    return host;
  }

  /// Does not synchronize. The result waits for the ops so far, and returns the elements as those ops left them.
  [[nodiscard]] std::function<std::vector<T>()> read_async() const {
    if (count_ == 0) return [] { return std::vector<T>(); };
    return [count = count_, finish_download = memory_->download_async(data(), count_ * sizeof(T))] {
      std::vector<T> host(count);
      finish_download(std::as_writable_bytes(std::span(host)));
      return host;
    };
  }

 private:
  DeviceArray(DeviceMemory& memory, std::size_t count, Buffer buffer)
      : memory_(&memory), count_(count), buffer_(count > 0 ? std::move(buffer) : Buffer()) {}

  DeviceMemory* memory_ = nullptr;
  std::size_t count_ = 0;
  Buffer buffer_;
};

}  // namespace nightjar
