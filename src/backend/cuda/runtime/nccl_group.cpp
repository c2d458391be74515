// All NCCL calls. The communicator is non-blocking, so that an asynchronous error ends a wait. It is never destroyed
// or aborted, because ncclCommDestroy waits for peers and ncclCommAbort can block too; it ends with the process.

#include "backend/cuda/runtime/nccl_group.hpp"

#include <nccl.h>

#include <cstdlib>
#include <thread>

#include "backend/cuda/runtime/platform.hpp"

namespace nightjar::cuda {
namespace {

constexpr std::chrono::microseconds poll_interval{50};

template <class Function>
Function* find_nccl_function(const char* name) {
  return reinterpret_cast<Function*>(find_nccl_symbol(name));
}

#define NIGHTJAR_NCCL(name) find_nccl_function<decltype(name)>(#name)

void check_status(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string_view message = NIGHTJAR_NCCL(ncclGetErrorString)(status);
  if (status == ncclRemoteError) throw PeerLost(/*timed_out=*/false, format_text("NCCL lost a peer: {}", message));
  throw DeviceGroupError("{}", message);
}

void check_status(cudaError_t status) {
  if (status != cudaSuccess) throw Error("CUDA error while averaging the weights: {}", cudaGetErrorString(status));
}

class NcclGroup final : public DeviceGroup {
 public:
  NcclGroup(CudaContext& context, const GroupRequest& request)
      : context_(context),
        stream_(context.create_stream(/*priority=*/-2)),
        input_ready_(context.create_event(cudaEventDisableTiming)) {
    check_status(cudaGetDevice(&device_index_));
    ncclUniqueId id{};
    if (request.rank == 0) check_status(NIGHTJAR_NCCL(ncclGetUniqueId)(&id));
    request.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check_status(NIGHTJAR_NCCL(ncclCommInitRankConfig)(&communicator_, request.world_size, id, request.rank, &config));
    while (is_call_in_progress()) std::this_thread::sleep_for(poll_interval);
  }

  void record_dependency() override {
    context_.make_current().check_status(cudaEventRecord(input_ready_.get(), context_.stream), "averaging the weights");
  }

  // Runs on the communication thread, so it must not use context_, which belongs to the backend's thread.
  void all_reduce(TransferArray input, TransferArray output, std::size_t count) override {
    check_status(cudaSetDevice(device_index_));
    check_status(cudaStreamWaitEvent(stream_.get(), input_ready_.get(), 0));
    check_status(all_reduce_(input.data, output.data, count, input.is_float ? ncclFloat32 : ncclBfloat16, ncclSum,
                             communicator_, stream_.get()));
    while (is_call_in_progress() || is_stream_busy()) std::this_thread::sleep_for(poll_interval);
  }

 private:
  /// Until this is false, the last call may not have enqueued its kernel.
  [[nodiscard]] bool is_call_in_progress() const {
    ncclResult_t state = ncclSuccess;
    check_status(get_async_error_(communicator_, &state));
    check_status(state);
    return state == ncclInProgress;
  }

  [[nodiscard]] bool is_stream_busy() const {
    const cudaError_t status = cudaStreamQuery(stream_.get());
    if (status != cudaErrorNotReady) check_status(status);
    return status == cudaErrorNotReady;
  }

  CudaContext& context_;
  int device_index_ = 0;
  UniqueHandle<cudaStream_t> stream_;  // of higher priority than the compute streams
  UniqueHandle<cudaEvent_t> input_ready_;
  decltype(ncclAllReduce)* all_reduce_ = NIGHTJAR_NCCL(ncclAllReduce);
  decltype(ncclCommGetAsyncError)* get_async_error_ = NIGHTJAR_NCCL(ncclCommGetAsyncError);
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

// ncclCommInitRankConfig is the newest NCCL function that this file uses.
bool is_nccl_installed() { return NIGHTJAR_NCCL(ncclCommInitRankConfig) != nullptr; }

// By default NCCL listens on every interface but loopback, and opens a port for diagnostics.
void set_nccl_defaults(const std::string& interface) {
  setenv("NCCL_SOCKET_IFNAME", ("=" + interface).c_str(), /*replace=*/0);  // "=" requests an exact name, not a prefix
  setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);
}

std::unique_ptr<DeviceGroup> join_nccl_group(CudaContext& context, const GroupRequest& request) {
  return std::make_unique<NcclGroup>(context, request);
}

}  // namespace nightjar::cuda
