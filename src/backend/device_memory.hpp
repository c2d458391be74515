#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace nightjar {

/// Owning pointer to device memory. It must not outlive its backend.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// Waits for a download, but not for later ops, and copies its bytes to `host`. It must not outlive its backend.
using PendingDownload = std::function<void(std::span<std::byte> host)>;

/// A larger upload, such as a network's weights, may synchronize with the device.
constexpr std::size_t max_async_upload_bytes = 1 << 20;

/// Allocation of device memory, and transfers between it and the host.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  /// The number of bytes that a network may allocate.
  virtual std::size_t get_available_memory() = 0;

  /// Returns uninitialized memory that is aligned for any tensor.
  virtual Buffer allocate(std::size_t byte_count) = 0;
  virtual void upload(std::span<const std::byte> host, void* device) = 0;
  virtual void download(const void* device, std::span<std::byte> host) = 0;
  /// Enqueues a small download after the ops so far. Later ops may overwrite `device`. The default is synchronous.
  virtual PendingDownload download_async(const void* device, std::size_t byte_count) {
    std::vector<std::byte> copy(byte_count);
    download(device, copy);
    return [bytes = std::move(copy)](std::span<std::byte> host) { std::ranges::copy(bytes, host.begin()); };
  }
  virtual void fill_zero(void* device, std::size_t byte_count) = 0;
};

}  // namespace nightjar
