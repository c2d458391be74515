#pragma once

// The connections between workers, which only ProcessGroup uses. Implemented by gloo.cpp, or by no_gloo.cpp.

#include "distributed/process_group.hpp"

namespace nightjar {

/// The transport for host memory, as DeviceGroup is for device memory. One thread at a time may call it. Every method
/// can throw PeerLost.
class HostTransport {
 public:
  virtual ~HostTransport() = default;
  /// Returns every rank's `local_value`, indexed by rank.
  virtual std::vector<std::string> all_gather(std::string_view local_value) = 0;
  virtual void broadcast(std::span<std::byte> bytes, int root_rank) = 0;
  /// Sums in place. The result is bitwise identical on all ranks.
  virtual void all_reduce(TransferArray values, std::size_t element_count) = 0;
};

bool has_gloo();

/// Blocks until all workers are connected.
std::unique_ptr<HostTransport> connect_workers(const ProcessGroupOptions& group_options);

}  // namespace nightjar
