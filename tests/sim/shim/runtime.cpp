// Mock of the CUDA runtime functions that the backend calls. Stream tasks are deferred until something synchronizes
// with them, so that reusing a buffer too early gives an incorrect result.

#include "runtime.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <print>
#include <set>
#include <vector>

#include "backend/cuda/runtime/platform.hpp"

// NOLINTBEGIN(readability-identifier-naming): CUDA runtime API names

namespace {

using namespace nightjar;
using StreamTask = std::function<void()>;

struct SimulatedDevice {
  std::recursive_mutex mutex;
  sim::DeviceUsage usage;
  cudaError_t sticky_error = cudaSuccess;
  double clock_ms = 0;
  int timing_event_count = 0;
  std::map<const std::byte*, std::size_t> device_allocations, pinned_allocations;
  std::map<const void*, int> shared_memory_limits;
  std::set<cudaStream_t> streams;
};

/// The latest kernel of this host thread. It completes only when a later task or the host depends on it, so that the
/// next kernel of its stream can start first, as with programmatic dependent launch. This applies on every
/// architecture, because they share the kernels' source.
struct RunningKernel {
  SimulatedDevice& device;
  cudaStream_t stream;
  sim::KernelExecution execution;
};

thread_local std::unique_ptr<RunningKernel> running_kernel;

void complete_running_kernel() {
  const std::unique_ptr<RunningKernel> kernel = std::move(running_kernel);
  if (!kernel) return;
  const std::string error_message = kernel->execution.run_to_completion();
  if (error_message.empty()) return;
  std::println(stderr, "simulator: {}", error_message);
  kernel->device.sticky_error = cudaErrorLaunchFailure;
}

void start_kernel(SimulatedDevice& device, cudaStream_t stream, const sim::KernelLaunch& launch, std::uint64_t seed) {
  std::unique_ptr<RunningKernel> kernel(
      new RunningKernel{.device = device, .stream = stream, .execution{launch, seed}});
  if (running_kernel && running_kernel->stream == stream) kernel->execution.run_until_dependency_wait();
  complete_running_kernel();
  if (device.sticky_error == cudaSuccess) running_kernel = std::move(kernel);
}

struct StreamQueue {
  std::deque<StreamTask> pending;
  std::int64_t completed_count = 0;

  [[nodiscard]] std::int64_t get_end_position() const { return completed_count + std::ssize(pending); }
  void run_until(std::int64_t position) {
    while (completed_count < position) {
      const StreamTask task = std::move(pending.front());
      pending.pop_front();
      ++completed_count;
      task();
    }
    complete_running_kernel();
  }
};

std::string_view get_environment_settings() {
  const char* settings = std::getenv("NIGHTJAR_SIM");
  return settings ? settings : "";
}

struct SimulatorState {
  sim::SimulatorConfig config = sim::parse_config(get_environment_settings());
  std::deque<SimulatedDevice> devices = std::deque<SimulatedDevice>(std::max(config.device_count, 1));
};

SimulatorState& get_state() {
  static SimulatorState instance;
  return instance;
}

thread_local int current_device = 0;
thread_local int active_capture_count = 0;

/// Locks the current device and marks its context as created.
struct CurrentDeviceLock {
  SimulatedDevice& device = get_state().devices[current_device];
  std::scoped_lock<std::recursive_mutex> lock{device.mutex};

  CurrentDeviceLock() { device.usage.has_context = true; }
  SimulatedDevice* operator->() const { return &device; }
};

bool contains_range(const std::map<const std::byte*, std::size_t>& allocations, const void* pointer,
                    std::size_t bytes) {
  auto allocation = allocations.upper_bound(static_cast<const std::byte*>(pointer));
  if (allocation == allocations.begin()) return false;
  --allocation;
  return reinterpret_cast<std::uintptr_t>(pointer) + bytes <=
         reinterpret_cast<std::uintptr_t>(allocation->first) + allocation->second;
}

/// Fills the allocation with 0xff bytes, which are NaN in FP32 and FP16.
void* allocate_poisoned(std::map<const std::byte*, std::size_t>& allocations, std::size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, bytes) != 0) std::abort();
  allocations[static_cast<std::byte*>(std::memset(memory, 0xff, bytes))] = bytes;
  return memory;
}

int get_shared_memory_limit() {
  const int arch = sim::get_config().arch;
  return (arch < 75 ? 48 : arch == 75 ? 64 : arch == 90 ? 227 : 99) << 10;
}

}  // namespace

struct CUgraph_st {
  std::vector<StreamTask> nodes;
};

struct CUgraphExec_st {
  std::shared_ptr<const std::vector<StreamTask>> nodes;
};

struct CUstream_st {
  std::shared_ptr<StreamQueue> queue = std::make_shared<StreamQueue>();
  std::unique_ptr<CUgraph_st> capture;
  /// The capturing stream that this stream was forked from. This stream's tasks stay in deferred_nodes, and are added
  /// to the captured graph only when another stream waits for them.
  cudaStream_t capture_origin = nullptr;
  StreamQueue deferred_nodes;
  /// If set, the stream is blocked until this returns true.
  std::function<bool()> is_unblocked;
};

struct CUevent_st {
  std::shared_ptr<StreamQueue> queue;
  std::int64_t position = 0;
  std::shared_ptr<double> timestamp_ms = std::make_shared<double>();
  cudaStream_t capture_stream = nullptr;
  bool is_timing_enabled = false;
};

namespace {

/// `task` may start while the preceding kernel is still running. `stream` must belong to the current device.
cudaError_t enqueue_overlapping(cudaStream_t stream, StreamTask task) {
  const CurrentDeviceLock device;
  if (!device->streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (device->sticky_error != cudaSuccess) return device->sticky_error;
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(task));
  } else if (stream->capture_origin) {
    stream->deferred_nodes.pending.emplace_back([&graph_nodes = stream->capture_origin->capture->nodes,
                                                 node = std::move(task)] { graph_nodes.push_back(node); });
  } else {
    stream->queue->pending.push_back(std::move(task));
  }
  return cudaSuccess;
}

/// `task` runs after the preceding kernel has completed.
cudaError_t enqueue(cudaStream_t stream, StreamTask task) {
  return enqueue_overlapping(stream, [run_task = std::move(task)] {
    complete_running_kernel();
    run_task();
  });
}

cudaError_t synchronize_queue(StreamQueue& queue, std::int64_t position) {
  if (active_capture_count > 0) return cudaErrorStreamCaptureUnsupported;
  const CurrentDeviceLock device;
  queue.run_until(position);
  return device->sticky_error;
}

}  // namespace

namespace nightjar {

bool cuda::is_nvidia_gpu_present() { return sim::get_config().has_pci_gpu != 0; }
const sim::SimulatorConfig& sim::get_config() { return get_state().config; }

void sim::configure(const SimulatorConfig& config) {
  get_state().config = config;
  get_state().devices = std::deque<SimulatedDevice>(std::max(config.device_count, 1));
  current_device = 0;
}

sim::DeviceUsage sim::get_usage(int device_index) { return get_state().devices[device_index].usage; }

cudaError_t sim::launch(const void* kernel, cudaStream_t stream, KernelLaunch launch) {
  const CurrentDeviceLock device;
  const dim3 grid_dim = launch.grid_dim;
  if (grid_dim.x == 0 || grid_dim.y == 0 || grid_dim.z == 0 || grid_dim.y > 65535 || grid_dim.z > 65535 ||
      launch.threads_per_block > 1024)
    return cudaErrorInvalidConfiguration;
  if (launch.shared_bytes > std::max(48 << 10, device->shared_memory_limits[kernel])) return cudaErrorInvalidValue;
  const bool skip_execution =
      device->timing_event_count > 0 && (active_capture_count > 0 || get_config().run_timed_kernels == 0);
  return enqueue_overlapping(stream, [&owner = device.device, stream, skip_execution, launch = std::move(launch)] {
    if (++owner.usage.launch_count == get_config().faulting_launch) owner.sticky_error = cudaErrorIllegalAddress;
    if (owner.sticky_error != cudaSuccess) return;
    const bool is_delayed_tile = launch.shared_bytes / 4096 == 8;  // see SimulatorConfig::tensor_core_delay
    owner.clock_ms += 1 + (is_delayed_tile ? get_config().tensor_core_delay : 0);
    if (!skip_execution) start_kernel(owner, stream, launch, get_config().seed * owner.usage.launch_count);
  });
}

void sim::block_stream(cudaStream_t stream, std::function<bool()> is_ready) {
  const CurrentDeviceLock device;
  stream->queue->run_until(stream->queue->get_end_position());
  stream->is_unblocked = std::move(is_ready);
}

void sim::write_usage_report(const std::string& path) {
  const CurrentDeviceLock lock;
  std::ofstream file(path);
  for (const SimulatedDevice& device : get_state().devices)
    file << device.usage.has_context << ' ' << device.usage.launch_count << ' ' << device.usage.peak_bytes << '\n';
}

cudaError_t sim::launch_cudnn(cudaStream_t stream, std::function<void()> task) {
  const CurrentDeviceLock device;
  const bool skip_execution = device->timing_event_count > 0 && active_capture_count > 0;
  return enqueue(stream, [&owner = device.device, skip_execution, convolution = std::move(task)] {
    ++owner.usage.cudnn_call_count;
    owner.clock_ms += get_config().cudnn_time_percent / 100.;
    if (!skip_execution) convolution();
  });
}

}  // namespace nightjar

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorLaunchFailure: return "unspecified launch failure";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    default: return "invalid argument";
  }
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = sim::get_config().driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (sim::get_config().driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = sim::get_config().device_count;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  const sim::SimulatorConfig& config = sim::get_config();
  *prop = {};
  std::ranges::copy("Simulated GPU", prop->name);
  prop->uuid.bytes[0] = static_cast<char>(device);
  prop->major = config.arch / 10;
  prop->minor = config.arch % 10;
  prop->multiProcessorCount = config.sm_count;
  prop->sharedMemPerBlockOptin = get_shared_memory_limit();
  prop->totalGlobalMem = static_cast<std::size_t>(config.memory_mb) << 20;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int /*device*/) {
  *value = 1'000'000;
  return attr == cudaDevAttrClockRate ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= sim::get_config().device_count) return cudaErrorInvalidDevice;
  current_device = device;
  const CurrentDeviceLock lock;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  *attr = {};
  if (sim::get_config().ptx_too_new != 0) return cudaErrorUnsupportedPtxVersion;
  // Simulates a build without PTX, so that a GPU can be newer than every compiled architecture.
  for (const int compiled_arch : {NIGHTJAR_CUDA_ARCHITECTURES})
    if (compiled_arch <= sim::get_config().arch && compiled_arch / 10 == sim::get_config().arch / 10)
      attr->ptxVersion = compiled_arch;
  return attr->ptxVersion > 0 ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || value > get_shared_memory_limit())
    return cudaErrorInvalidValue;
  CurrentDeviceLock()->shared_memory_limits[func] = value;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = static_cast<std::size_t>(sim::get_config().memory_mb) << 20;
  *free = *total - CurrentDeviceLock()->usage.allocated_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, std::size_t size) {
  if (active_capture_count > 0) return cudaErrorStreamCaptureUnsupported;
  const CurrentDeviceLock device;
  sim::DeviceUsage& usage = device->usage;
  if (usage.allocated_bytes + size > static_cast<std::size_t>(sim::get_config().memory_mb) << 20)
    return cudaErrorMemoryAllocation;
  usage.peak_bytes = std::max(usage.peak_bytes, usage.allocated_bytes += size);
  ++usage.allocation_count;
  *devPtr = allocate_poisoned(device->device_allocations, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) {
  const CurrentDeviceLock device;
  const auto allocation = device->device_allocations.extract(static_cast<std::byte*>(devPtr));
  if (!allocation) std::abort();  // devPtr was not allocated on the current device
  device->usage.allocated_bytes -= allocation.mapped();
  std::free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, std::size_t size, unsigned /*flags*/) {
  *pHost = allocate_poisoned(CurrentDeviceLock()->pinned_allocations, size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  CurrentDeviceLock()->pinned_allocations.erase(static_cast<std::byte*>(ptr));
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  if (!contains_range(CurrentDeviceLock()->device_allocations, devPtr, count)) return cudaErrorInvalidValue;
  return enqueue(stream, [=] { std::memset(devPtr, value, count); });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  const CurrentDeviceLock device;
  if (contains_range(device->device_allocations, dst, count) != (kind != cudaMemcpyDeviceToHost) ||
      contains_range(device->device_allocations, src, count) != (kind != cudaMemcpyHostToDevice))
    return cudaErrorInvalidValue;
  if (kind != cudaMemcpyDeviceToDevice) ++device->usage.transfer_count;
  if (kind == cudaMemcpyHostToDevice) device->usage.host_to_device_bytes += static_cast<std::int64_t>(count);
  if (kind == cudaMemcpyHostToDevice &&
      !contains_range(device->pinned_allocations, src, count))  // pageable memory is read before the call returns
    return enqueue(stream, [dst, staged = std::string(static_cast<const char*>(src), count)] {
      std::memcpy(dst, staged.data(), staged.size());
    });
  if (kind == cudaMemcpyDeviceToHost) device->usage.device_to_host_bytes += static_cast<std::int64_t>(count);
  return enqueue(stream, [=] { std::memcpy(dst, src, count); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned /*flags*/, int /*priority*/) {
  CurrentDeviceLock()->streams.insert(*pStream = new CUstream_st);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  for (SimulatedDevice& device : get_state().devices) {
    const std::scoped_lock lock(device.mutex);
    if (device.streams.erase(stream) > 0) stream->queue->run_until(stream->queue->get_end_position());
  }
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (stream->is_unblocked && !stream->is_unblocked()) return cudaErrorNotReady;
  stream->is_unblocked = {};
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const CurrentDeviceLock device;
  ++device->usage.synchronization_count;
  if (stream->is_unblocked) std::abort();  // on a real GPU this could block forever
  return device->streams.contains(stream) ? synchronize_queue(*stream->queue, stream->queue->get_end_position())
                                          : cudaErrorInvalidResourceHandle;
}

cudaError_t cudaDeviceSynchronize() {
  ++CurrentDeviceLock()->usage.synchronization_count;
  const CurrentDeviceLock device;
  for (cudaStream_t stream : device->streams) stream->queue->run_until(stream->queue->get_end_position());
  return device->sticky_error;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.is_timing_enabled = flags == cudaEventDefault};
  if ((*event)->is_timing_enabled) ++CurrentDeviceLock()->timing_event_count;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (event->is_timing_enabled) --CurrentDeviceLock()->timing_event_count;
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const CurrentDeviceLock device;
  event->capture_stream = stream->capture || stream->capture_origin ? stream : nullptr;
  if (event->capture_stream) {
    event->position = stream->deferred_nodes.get_end_position();
    return cudaSuccess;
  }
  const cudaError_t status =
      enqueue(stream, [&owner = device.device, timestamp = event->timestamp_ms] { *timestamp = owner.clock_ms; });
  event->queue = stream->queue;
  event->position = stream->queue->get_end_position();
  return status;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const CurrentDeviceLock device;
  return !event->queue || event->queue->completed_count >= event->position ? device->sticky_error : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ++CurrentDeviceLock()->usage.synchronization_count;
  return event->queue ? synchronize_queue(*event->queue, event->position) : cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  *ms = static_cast<float>(*end->timestamp_ms - *start->timestamp_ms);
  return cudaEventQuery(end);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const CurrentDeviceLock device;
  if (cudaStream_t other_stream = event->capture_stream) {
    if (other_stream->capture) stream->capture_origin = other_stream;
    other_stream->deferred_nodes.run_until(event->position);
    return cudaSuccess;
  }
  if (stream->capture) return cudaErrorStreamCaptureIsolation;
  return enqueue(stream, [queue = event->queue, position = event->position] { queue->run_until(position); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  ++active_capture_count;
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  --active_capture_count;
  bool all_joined = true;
  for (cudaStream_t other_stream : CurrentDeviceLock()->streams) {
    if (other_stream->capture_origin != stream) continue;
    all_joined = all_joined && other_stream->deferred_nodes.pending.empty();
    other_stream->capture_origin = nullptr;
    other_stream->deferred_nodes = {};
  }
  *pGraph = all_joined ? stream->capture.release() : nullptr;
  stream->capture.reset();
  return all_joined ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *pGraphExec = new CUgraphExec_st{.nodes = std::make_shared<std::vector<StreamTask>>(graph->nodes)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  ++CurrentDeviceLock()->usage.graph_launch_count;
  return enqueue(stream, [graph_nodes = graphExec->nodes] {
    for (const StreamTask& task : *graph_nodes) task();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming)
