#pragma once

#include <chrono>
#include <future>
#include <utility>
#include <vector>

#include "backend/backend.hpp"
#include "distributed/rendezvous.hpp"
#include "distributed/serialization.hpp"

namespace nightjar {

class BackgroundThread;
class HostTransport;
class SupervisorClient;

struct ProcessGroupOptions {
  int rank = 0, world_size = 1;
  int local_world_size = 1;  // ranks on this host, including this one
  RendezvousEndpoint rendezvous;
  std::string interface_name = "lo";
  std::chrono::seconds timeout{};
  bool use_nccl = true;
};

/// The ranks of a training run (possibly only one) and their collectives, as in torch.distributed. Every rank must call
/// the same collectives in the same order, and each of them can throw PeerLost.
///
/// The transport is Gloo, except that the all-reduce uses NCCL if every rank has its own GPU. If NCCL fails, the
/// process exits, and the supervisor restarts the run without it.
class ProcessGroup {
 public:
  /// The handle of an all-reduce in flight. Its destructor waits for the communication to end.
  class Work {
   public:
    Work(Work&&) = default;
    ~Work();

    /// Blocks until later backend ops can read the output. Returns every rank's message, indexed by rank. Call it once.
    std::vector<std::string> wait();

   private:
    friend ProcessGroup;
    Work(ProcessGroup& group, std::size_t element_count, std::future<std::vector<std::string>> messages)
        : group_(group), element_count_(element_count), messages_(std::move(messages)) {}

    ProcessGroup& group_;
    std::size_t element_count_;
    std::future<std::vector<std::string>> messages_;
  };

  /// Blocks until all ranks are connected.
  ProcessGroup(ProcessGroupOptions options, SupervisorClient& supervisor);
  ~ProcessGroup();

  [[nodiscard]] int get_rank() const { return options_.rank; }
  [[nodiscard]] int get_world_size() const { return options_.world_size; }
  /// Rank 0 reads and writes the checkpoints, and writes the log.
  [[nodiscard]] bool is_main_process() const { return get_rank() == 0; }
  /// Returns the time spent waiting for other ranks since the last call.
  double take_wait_seconds() { return std::exchange(wait_seconds_, 0); }

  // Blocking collectives on host memory.

  void barrier() { all_gather(""); }
  /// Returns every rank's `local_value`, indexed by rank.
  std::vector<std::string> all_gather(std::string_view local_value);
  template <class T>
  std::vector<T> all_gather_values(const T& local_value) {
    return from_bytes<T>(all_gather(to_bytes(local_value)));
  }
  /// Resizes `values` to its size on `root_rank`, and copies that rank's contents.
  void broadcast(std::vector<float>& values, int root_rank = 0);
  /// Returns rank 0's `local_value`.
  template <class T>
  T broadcast_value(const T& local_value) {
    return all_gather_values(local_value)[0];
  }
  /// Returns the number of ranks, including this one, that allocate from the same memory as `backend`.
  int count_ranks_on_device(const Backend& backend);

  // The asynchronous all-reduce on device memory, which requires a world size above 1.

  /// Collective. Allocates the input and output buffers on `backend`, and selects the transport and tests it. After it,
  /// the transport allocates no more device memory. `capacity` is in elements: FP32 if `is_float`, otherwise BF16.
  void init_all_reduce(std::shared_ptr<Backend> backend, std::size_t capacity, bool is_float);
  /// Views of the buffers, starting at element `offset`.
  [[nodiscard]] TransferArray get_all_reduce_input(std::size_t offset = 0) const { return make_view(input_, offset); }
  [[nodiscard]] TransferArray get_all_reduce_output(std::size_t offset = 0) const { return make_view(output_, offset); }
  /// Starts summing the first `element_count` input elements over the ranks, after the ops already enqueued on the
  /// backend, and all-gathers `message`. No other collective may be called before Work::wait().
  [[nodiscard]] Work all_reduce_async(std::size_t element_count, std::string message = {});
  [[nodiscard]] std::string_view get_all_reduce_transport_name() const { return device_transport_ ? "NCCL" : "Gloo"; }
  /// Call this if the ranks' results differ. Restarts the run with the fallback transport, or throws if that is in use.
  [[noreturn]] void report_corrupt_all_reduce(std::string_view cause) const;

 private:
  /// Runs `operation`, which blocks on other ranks, and counts its duration as wait time. Does nothing for one rank.
  void wait_for_peers(const std::function<void()>& operation);
  [[nodiscard]] std::size_t get_byte_count(std::size_t element_count) const;
  [[nodiscard]] TransferArray make_view(const DeviceArray<std::byte>& buffer, std::size_t offset) const;
  /// Returns the memory in which the host transport sums: the output buffer on the CPU, and otherwise a staging buffer.
  std::span<std::byte> get_host_buffer(std::size_t element_count);

  /// Collective. Returns whether every rank has its own GPU and can use NCCL.
  bool can_use_nccl();
  void init_nccl(std::size_t capacity);
  void test_all_reduce(Index element_count);
  /// Runs `nccl_call` under the NCCL watchdog.
  void call_nccl(const std::function<void()>& nccl_call) const;

  ProcessGroupOptions options_;
  SupervisorClient& supervisor_;
  std::unique_ptr<HostTransport> host_transport_;  // null for a single rank
  double wait_seconds_ = 0;

  std::shared_ptr<Backend> backend_;
  bool is_float_ = false;
  DeviceArray<std::byte> input_, output_;
  std::vector<std::byte> staging_buffer_;
  std::unique_ptr<DeviceGroup> device_transport_;  // null unless NCCL is used
  std::unique_ptr<BackgroundThread> communication_thread_;
};

}  // namespace nightjar
