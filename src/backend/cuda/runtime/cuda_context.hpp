#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cuda/kernels/kernels.hpp"
#include "backend/cuda/runtime/device_properties.hpp"

namespace nightjar::cuda {

/// Owns a CUDA runtime or cuDNN handle.
template <class Handle>
using UniqueHandle = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// Resolves the driver API function `name` at run time, since the driver is not linked. Returns null if it is missing.
template <class Function>
Function* find_driver_function(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
  return reinterpret_cast<Function*>(address);
}

/// One network's GPU state: streams, memory and graph capture. It converts CUDA error codes to exceptions.
class CudaContext final : public LaunchContext {
 public:
  CudaContext(const DeviceProperties& device, bool debug_sync);
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;

  /// Calls cudaSetDevice. Call this before each operation: the current device is per thread, and the calling thread may
  /// have changed or run another network.
  CudaContext& make_current();
  void check_status(cudaError_t status, std::string_view operation) const;
  void check_launch(const char* kernel_name, cudaError_t status) override;

  /// A lower `priority` value is scheduled first.
  UniqueHandle<cudaStream_t> create_stream(int priority = 0);
  UniqueHandle<cudaEvent_t> create_event(unsigned flags);
  Buffer allocate(std::size_t bytes);
  Buffer allocate_pinned(std::size_t bytes);
  void synchronize(std::string_view operation);
  /// The GPU time of the work that `enqueue_ops` enqueues, replayed as a CUDA graph to exclude launch overhead.
  float measure_milliseconds(const std::function<void()>& enqueue_ops);

  /// At least `bytes` of scratch memory that consecutive operations reuse. Growing it invalidates the captured graphs.
  std::byte* get_workspace(std::size_t bytes);
  [[nodiscard]] std::size_t get_workspace_bytes() const { return workspace_.bytes; }
  /// A second workspace for wgrad, which may run on the side stream.
  std::byte* get_side_workspace(std::size_t bytes);
  ReductionWorkspace get_reduction_workspace(int channel_count);
  /// Clears the channel sums that benchmarks have left.
  void clear_reduction_workspace();

  /// Implements Backend::run_on_side_stream(). During `enqueue_ops`, `stream` is the side stream, of lower priority.
  void run_on_side_stream(const std::function<void()>& enqueue_ops);
  void join_side_stream();
  /// The first call runs `enqueue_ops` eagerly, the second captures it as a CUDA graph, and later calls replay that.
  void launch_graph(std::unique_ptr<CapturedGraph>& captured_graph, const std::function<void()>& enqueue_ops);

  /// The cfg layer that error messages name.
  int current_section_index = no_layer;

 private:
  struct ScratchBuffer {
    Buffer memory;
    std::size_t bytes = 0;
  };

  /// Grows `scratch` to at least `bytes`. Returns whether it reallocated.
  bool reserve_scratch(ScratchBuffer& scratch, std::size_t bytes);
  /// Waits for the main and side streams, before memory is freed.
  void synchronize_all_streams() const noexcept;
  UniqueHandle<cudaGraphExec_t> capture_graph(const std::function<void()>& enqueue_ops);

  int device_index_;
  bool debug_sync_, is_capturing_ = false;
  UniqueHandle<cudaStream_t> main_stream_, side_stream_;
  std::vector<UniqueHandle<cudaEvent_t>> free_events_;
  std::deque<UniqueHandle<cudaEvent_t>> pending_side_events_;
  ScratchBuffer workspace_, side_workspace_, reduction_workspace_;
  int scratch_generation_ = 0;  // incremented whenever a scratch buffer is reallocated
};

}  // namespace nightjar::cuda
