#include "backend/cuda/runtime/cuda_context.hpp"

#include <algorithm>
#include <array>

namespace nightjar::cuda {
namespace {

struct CudaCapturedGraph final : CapturedGraph {
  int scratch_generation = 0;  // the context's scratch_generation_ after the last eager run
  UniqueHandle<cudaGraphExec_t> executable;
};

}  // namespace

CudaContext::CudaContext(const DeviceProperties& device, bool debug_sync)
    : device_index_(device.index), debug_sync_(debug_sync) {
  sm_count = device.sm_count;
  architecture = device.architecture;
  is_hopper = device.is_hopper();
  max_shared_memory_bytes = device.max_shared_memory_bytes;
  overflow_monitor.current_layer = no_layer;
  main_stream_ = make_current().create_stream(/*priority=*/-1);
  side_stream_ = create_stream();
  stream = main_stream_.get();
}

CudaContext& CudaContext::make_current() {
  check_status(cudaSetDevice(device_index_), "selecting the device");
  return *this;
}

void CudaContext::check_status(cudaError_t status, std::string_view operation) const {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears the error, so that the host application's next check does not report it
  const std::string layer_prefix =
      current_section_index == no_layer ? "" : format_text("layer {}, ", current_section_index);
  throw Error(
      "CUDA error on GPU {} in {}{}: {}. {}", device_index_, layer_prefix, operation, cudaGetErrorString(status),
      status == cudaErrorMemoryAllocation ? "Lower width and height, or stop other processes that use the GPU"
      : debug_sync_                       ? "Please report it with the output of 'darknet selftest'"
                    : "An earlier operation may have caused it; -debug_sync identifies the operation and layer");
}

void CudaContext::check_launch(const char* kernel_name, cudaError_t status) {
  check_status(status, kernel_name);
  if (debug_sync_ && !is_capturing_) synchronize(kernel_name);
}

UniqueHandle<cudaStream_t> CudaContext::create_stream(int priority) {
  cudaStream_t handle = nullptr;
  check_status(cudaStreamCreateWithPriority(&handle, cudaStreamNonBlocking, priority), "creating a stream");
  return {handle, cudaStreamDestroy};
}

UniqueHandle<cudaEvent_t> CudaContext::create_event(unsigned flags) {
  cudaEvent_t handle = nullptr;
  check_status(cudaEventCreateWithFlags(&handle, flags), "creating an event");
  return {handle, cudaEventDestroy};
}

void CudaContext::synchronize_all_streams() const noexcept {
  cudaSetDevice(device_index_);
  cudaStreamSynchronize(main_stream_.get());
  cudaStreamSynchronize(side_stream_.get());
}

Buffer CudaContext::allocate(std::size_t bytes) {
  void* memory = nullptr;
  check_status(cudaMalloc(&memory, max<std::size_t>(bytes, 1)),
               format_text("allocating {} MiB", ceil_div<std::size_t>(bytes, 1 << 20)));
  return {static_cast<std::byte*>(memory), [this](std::byte* pointer) {
            synchronize_all_streams();
            cudaFree(pointer);
          }};
}

Buffer CudaContext::allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check_status(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault), "allocating pinned memory");
  return {static_cast<std::byte*>(memory), [this](std::byte* pointer) {
            synchronize_all_streams();
            cudaFreeHost(pointer);
          }};
}

void CudaContext::synchronize(std::string_view operation) { check_status(cudaStreamSynchronize(stream), operation); }

float CudaContext::measure_milliseconds(const std::function<void()>& enqueue_ops) {
  constexpr int run_count = 4;
  const std::array events{create_event(cudaEventDefault), create_event(cudaEventDefault),
                          create_event(cudaEventDefault)};
  enqueue_ops();  // warm-up, which may allocate
  for (cudaStream_t compute_stream : {main_stream_.get(), side_stream_.get()})
    check_status(cudaStreamSynchronize(compute_stream), "timing");
  const auto graph = capture_graph([&] {
    for (int run = 0; run < run_count; ++run) enqueue_ops();
  });
  // The first graph launch is untimed. The result is the faster of the other two.
  for (const auto& event : events) {
    check_status(cudaGraphLaunch(graph.get(), stream), "timing");
    check_status(cudaEventRecord(event.get(), stream), "timing");
  }
  synchronize("timing");
  std::array<float, 2> elapsed{};
  for (std::size_t i = 0; i < elapsed.size(); ++i)
    check_status(cudaEventElapsedTime(&elapsed[i], events[i].get(), events[i + 1].get()), "timing");
  return std::ranges::min(elapsed) / run_count;
}

bool CudaContext::reserve_scratch(ScratchBuffer& scratch, std::size_t bytes) {
  if (scratch.memory && bytes <= scratch.bytes) return false;
  ++scratch_generation_;
  scratch = {};  // frees the old buffer first, to lower the peak memory use
  scratch = {.memory = allocate(bytes), .bytes = bytes};
  return true;
}

std::byte* CudaContext::get_workspace(std::size_t bytes) {
  reserve_scratch(workspace_, bytes);
  return workspace_.memory.get();
}

std::byte* CudaContext::get_side_workspace(std::size_t bytes) {
  reserve_scratch(side_workspace_, bytes);
  return side_workspace_.memory.get();
}

ReductionWorkspace CudaContext::get_reduction_workspace(int channel_count) {
  const std::size_t counter_count = round_up(channel_count, ReductionWorkspace::min_counter_count);
  if (reserve_scratch(reduction_workspace_,
                      counter_count * (sizeof(int) + 2 * sizeof(double) * ReductionWorkspace::replica_count)))
    clear_reduction_workspace();
  std::byte* memory = reduction_workspace_.memory.get();
  return {.counters = reinterpret_cast<int*>(memory),
          .channel_sums = reinterpret_cast<double*>(memory + counter_count * sizeof(int))};
}

void CudaContext::clear_reduction_workspace() {
  if (reduction_workspace_.memory)
    check_status(cudaMemsetAsync(reduction_workspace_.memory.get(), 0, reduction_workspace_.bytes, stream),
                 "clearing memory");
}

void CudaContext::run_on_side_stream(const std::function<void()>& enqueue_ops) {
  if (free_events_.empty()) free_events_.push_back(create_event(cudaEventDisableTiming));
  cudaEvent_t event = pending_side_events_.emplace_back(std::move(free_events_.back())).get();
  free_events_.pop_back();
  check_status(cudaEventRecord(event, stream), "forking the side stream");
  check_status(cudaStreamWaitEvent(side_stream_.get(), event, 0), "forking the side stream");
  stream = side_stream_.get();
  const std::unique_ptr<CudaContext,
                        decltype([](CudaContext* context) { context->stream = context->main_stream_.get(); })>
      stream_guard(this);
  enqueue_ops();
  check_status(cudaEventRecord(event, stream), "forking the side stream");
}

void CudaContext::join_side_stream() {
  check_status(cudaStreamWaitEvent(stream, pending_side_events_.front().get(), 0), "joining the side stream");
  free_events_.push_back(std::move(pending_side_events_.front()));
  pending_side_events_.pop_front();
}

UniqueHandle<cudaGraphExec_t> CudaContext::capture_graph(const std::function<void()>& enqueue_ops) {
  // Thread-local mode restricts only this thread, so other networks may allocate during the capture.
  check_status(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting CUDA graph capture");
  cudaGraph_t captured = nullptr;
  is_capturing_ = true;
  try {
    enqueue_ops();
  } catch (...) {
    is_capturing_ = false;
    if (cudaStreamEndCapture(stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
    throw;
  }
  is_capturing_ = false;
  check_status(cudaStreamEndCapture(stream, &captured), "capturing a CUDA graph");
  const UniqueHandle<cudaGraph_t> graph(captured, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check_status(cudaGraphInstantiateWithFlags(&executable, captured, cudaGraphInstantiateFlagUseNodePriority),
               "instantiating a CUDA graph");
  return {executable, cudaGraphExecDestroy};
}

// The first run is eager, because it autotunes and may allocate, and stream capture allows neither.
void CudaContext::launch_graph(std::unique_ptr<CapturedGraph>& captured_graph,
                               const std::function<void()>& enqueue_ops) {
  auto* cuda_graph = static_cast<CudaCapturedGraph*>(captured_graph.get());
  if (debug_sync_ || !cuda_graph || cuda_graph->scratch_generation != scratch_generation_) {
    enqueue_ops();
    auto new_graph = std::make_unique<CudaCapturedGraph>();
    new_graph->scratch_generation = scratch_generation_;
    captured_graph = std::move(new_graph);
    return;
  }
  if (!cuda_graph->executable) cuda_graph->executable = capture_graph(enqueue_ops);
  check_status(cudaGraphLaunch(cuda_graph->executable.get(), stream), "launching a CUDA graph");
}

}  // namespace nightjar::cuda
