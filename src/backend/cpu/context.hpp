#pragma once

// The threads and scratch memory that CPU kernels run with.

#include <hwy/base.h>

#include <algorithm>
#include <vector>

#if HWY_ARCH_X86
#include <xmmintrin.h>
#endif

#include "backend/host_backend.hpp"

namespace nightjar::cpu {

/// A buffer that grows to the largest requested size, so that only a network's first iteration allocates.
class CpuScratchBuffer {
 public:
  /// Returns at least `count` elements. Growing discards the previous contents.
  template <class Element>
  Element* reserve(Index count) {
    if (const std::size_t byte_count = count * sizeof(Element); byte_count > capacity_bytes_) {
      buffer_.reset();
      capacity_bytes_ = 0;
      buffer_ = HostBackend::allocate_host(byte_count);
      capacity_bytes_ = byte_count;
    }
    return reinterpret_cast<Element*>(buffer_.get());
  }

 private:
  Buffer buffer_;
  std::size_t capacity_bytes_ = 0;
};

/// Sets flush-to-zero and denormals-are-zero for its scope. Many CPUs take about 100 cycles per denormal operation.
class FlushDenormalsGuard {
#if HWY_ARCH_X86
 public:
  FlushDenormalsGuard() { _mm_setcsr(saved_mxcsr_ | ftz_and_daz_bits); }
  FlushDenormalsGuard(const FlushDenormalsGuard&) = delete;
  FlushDenormalsGuard& operator=(const FlushDenormalsGuard&) = delete;
  ~FlushDenormalsGuard() { _mm_setcsr(saved_mxcsr_); }

 private:
  static constexpr unsigned ftz_and_daz_bits = 0x8040;
  unsigned saved_mxcsr_ = _mm_getcsr();
#endif
};

/// A half-open range of rows, tiles or panels.
struct Range {
  Index begin = 0, end = 0;

  [[nodiscard]] int size() const { return static_cast<int>(end - begin); }
  /// Splits [0, count) into `partition_count` nearly equal ranges at multiples of `granularity`; returns range `index`.
  static Range get_partition(Index count, int partition_count, int index, Index granularity = 1) {
    const Index unit_count = ceil_div(count, granularity);
    return {.begin = std::min(count, unit_count * index / partition_count * granularity),
            .end = std::min(count, unit_count * (index + 1) / partition_count * granularity)};
  }
};

/// The thread pool, per-thread scratch buffers and shared workspace of one backend.
class CpuContext {
 public:
  explicit CpuContext(ThreadPool& pool) : pool_(pool), thread_states_(pool.size()) {}

  [[nodiscard]] int get_thread_count() const { return pool_.size(); }

  /// Calls body(task) for each task in [0, task_count).
  template <class Body>
  void parallel_for(int task_count, const Body& body) {
    parallel_for(task_count, 0, [&](int task, float* /*scratch*/) { body(task); });
  }

  /// Calls body(task, scratch), where `scratch` is a per-thread buffer of `scratch_floats` floats.
  template <class Body>
  void parallel_for(int task_count, Index scratch_floats, const Body& body) {
    parallel_for_with_history(task_count, scratch_floats,
                              [&](int task, int /*previous_task*/, float* scratch) { body(task, scratch); });
  }

  /// Calls body(task, previous_task, scratch). `previous_task` is the last task of this loop that used `scratch`, or
  /// -1.
  template <class Body>
  void parallel_for_with_history(int task_count, Index scratch_floats, const Body& body) {
    run_tasks(task_count, scratch_floats, [&](int task, int previous_task, float* scratch, ThreadState& /*state*/) {
      body(task, previous_task, scratch);
    });
  }

  /// Like parallel_for_with_history(), but also passes a context whose loops run on the task's thread.
  template <class Body>
  void parallel_for_nested(int task_count, Index scratch_floats, const Body& body) {
    run_tasks(task_count, scratch_floats, [&](int task, int previous_task, float* scratch, ThreadState& state) {
      if (!state.serial_context) {
        state.serial_pool = std::make_unique<ThreadPool>(1);
        state.serial_context = std::make_unique<CpuContext>(*state.serial_pool);
      }
      body(task, previous_task, scratch, *state.serial_context);
    });
  }

  /// The number of tasks for `item_count` items that access `work_floats` floats in total: up to 16 per thread, or 1 if
  /// the work is too small to amortize waking the threads.
  [[nodiscard]] int choose_task_count(Index item_count, Index work_floats) const {
    // Aims for at least 4096 floats per task, or 32768 if there are more tasks than threads.
    const Index useful_task_count =
        std::min<Index>(work_floats / 4096, std::max<Index>(get_thread_count(), work_floats / 32768));
    const Index task_count = std::clamp<Index>(useful_task_count, 1, Index{16} * get_thread_count());
    return static_cast<int>(std::min(item_count, task_count > 1 ? round_up<Index>(task_count, get_thread_count()) : 1));
  }

  /// Calls body(range) for each range of a partition of [0, item_count).
  template <class Body>
  void parallel_for_ranges(Index item_count, Index work_floats, const Body& body) {
    const int task_count = choose_task_count(item_count, work_floats);
    parallel_for(task_count, [&](int task) { body(Range::get_partition(item_count, task_count, task)); });
  }

  /// Returns a buffer shared by all threads, valid until the next call.
  float* get_workspace(Index float_count) { return workspace_.reserve<float>(float_count); }
  /// The same, for a convolution whose packed weights may be in the workspace.
  float* get_shared_operand(Index float_count) { return shared_operand_.reserve<float>(float_count); }

 private:
  struct ThreadState {
    CpuScratchBuffer scratch;
    // The calling thread reads `scratch` for every loop, so what the tasks write is in another cache line.
    alignas(64) std::uint64_t last_loop_id = 0;
    int last_task = -1;
    std::unique_ptr<ThreadPool> serial_pool;
    std::unique_ptr<CpuContext> serial_context;
  };

  template <class Body>
  void run_tasks(int task_count, Index scratch_floats, const Body& body) {
    for (ThreadState& state : thread_states_) state.scratch.reserve<float>(scratch_floats);
    const std::uint64_t loop_id = ++loop_count_;
    pool_.run(task_count, [&](int task, int thread) {
      [[maybe_unused]] const FlushDenormalsGuard flush_denormals;
      ThreadState& state = thread_states_[thread];
      body(task, state.last_loop_id == loop_id ? state.last_task : -1, state.scratch.reserve<float>(scratch_floats),
           state);
      state.last_loop_id = loop_id;
      state.last_task = task;
    });
  }

  ThreadPool& pool_;
  std::vector<ThreadState> thread_states_;
  std::uint64_t loop_count_ = 0;
  CpuScratchBuffer workspace_, shared_operand_;
};

/// An InferenceConv whose packed weights are immutable, so that its copies can share them.
class CpuInferenceConv : public InferenceConv {
 public:
  /// Returns a copy that runs on the threads of `context`.
  [[nodiscard]] virtual std::unique_ptr<InferenceConv> clone(CpuContext& context) const = 0;
};

}  // namespace nightjar::cpu
