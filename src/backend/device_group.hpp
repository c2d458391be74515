#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/error.hpp"
#include "ops/averaging_math.hpp"

namespace nightjar {

/// Another rank has exited or timed out.
class PeerLost : public Error {
 public:
  PeerLost(bool timed_out, const std::string& message) : Error("{}", message), timed_out_(timed_out) {}
  [[nodiscard]] bool is_timeout() const { return timed_out_; }

 private:
  bool timed_out_;
};

/// The GPU collective library (NCCL) has failed. The ranks may still be able to communicate through host memory.
class DeviceGroupError : public Error {
 public:
  using Error::Error;
};

struct GroupRequest {
  int rank = 0, world_size = 1;
  /// Broadcasts the buffer from rank 0 to all ranks.
  std::function<void(std::span<std::byte>)> broadcast;
};

/// ProcessGroup's transport for device memory, with no staging on the host. Creating it and all_reduce() have no
/// timeout and cannot be interrupted: the caller must have a watchdog that terminates the process.
class DeviceGroup {
 public:
  virtual ~DeviceGroup() = default;
  /// Makes the next all_reduce() wait for all ops enqueued on the backend so far.
  virtual void record_dependency() = 0;
  /// Sums `input` over the ranks into `output`, both in device memory, and blocks until done. It may be called from a
  /// thread other than the backend's, concurrently with the backend's later ops. Throws DeviceGroupError or PeerLost.
  virtual void all_reduce(TransferArray input, TransferArray output, std::size_t element_count) = 0;
};

}  // namespace nightjar
