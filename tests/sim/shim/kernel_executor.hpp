#pragma once

// Executes one kernel on the CPU. To expose missing synchronization, warps run one at a time in shuffled order, each
// until it blocks; shared memory starts as NaN; and the destination of an asynchronous copy is NaN until the thread
// waits for the copy. While the preceding kernel is still running, asynchronous copies complete immediately instead.

#include <vector_types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace nightjar::sim {

struct KernelLaunch {
  dim3 grid_dim;
  int threads_per_block = 0, shared_bytes = 0;
  std::function<void()> body;
};

class KernelScheduler;

/// One execution of a kernel. It must stay on the host thread that created it.
class KernelExecution {
 public:
  /// `seed` shuffles the order of blocks, warps and lanes; 0 reverses it.
  KernelExecution(KernelLaunch launch, std::uint64_t seed);
  ~KernelExecution();

  /// Runs the first block until its threads block in grid_dependency_wait(). Calling this before the preceding kernel
  /// has run gives an incorrect result if the block accesses that kernel's memory before the wait.
  void run_until_dependency_wait();
  /// Runs the rest. Returns a description of the kernel's synchronization or addressing error, or an empty string.
  std::string run_to_completion();

 private:
  std::unique_ptr<KernelScheduler> scheduler_;
};

// Everything below is used by kernel code, and applies to the current CUDA thread.

struct ThreadContext {
  int thread_index = 0;
  dim3 block_index, grid_dim;
  void* shared_memory = nullptr;
  int shared_bytes = 0;
  int arch = 0;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): constinit rules out a dynamic initializer
inline constinit thread_local ThreadContext thread_context;

/// Whether the `bytes` at `address` are within the block's shared memory.
inline bool is_in_shared_memory(const void* address, int bytes) {
  const auto offset = static_cast<const char*>(address) - static_cast<const char*>(thread_context.shared_memory);
  return offset >= 0 && offset + bytes <= thread_context.shared_bytes;
}

/// __syncthreads(). All threads of the block must arrive with the same `source_line`.
void sync_block(int source_line);

/// Waits for all 32 lanes, then calls `warp_operation` once with the `arguments` of every lane.
using WarpOperation = void (*)(void* const (&lane_arguments)[32]);
void run_warp_operation(WarpOperation warp_operation, void* arguments);

/// griddepcontrol.wait. Every thread must call this before it exits.
void wait_for_grid_dependency();

/// cp.async: copies `bytes` bytes from `source`, and zero-fills the rest of the 16-byte `destination`.
void issue_cp_async(void* destination, const void* source, int bytes);
void commit_cp_async_group();
void wait_cp_async_groups(int max_pending_groups);

/// mbarrier and TMA. The `destination` of a TMA copy is NaN until wait_for_phase() completes the barrier's phase.
void init_mbarrier(std::uint64_t* barrier);
void expect_bytes(std::uint64_t* barrier, int bytes);
void issue_tma_copy(std::uint64_t* barrier, void* destination, int bytes, std::function<void()> execute);
void wait_for_phase(std::uint64_t* barrier, int parity);

struct WgmmaArgs {
  float* c;
  int fragment_count;
  std::uint64_t a_descriptor, b_descriptor;
  bool transposed;
  int first_row;
};

/// A wgmma executes as late as possible: it reads its operands only in wait_wgmma_groups().
void issue_wgmma(WarpOperation operation, const WgmmaArgs& args);
void commit_wgmma_group();
void wait_wgmma_groups(int max_pending_groups);

}  // namespace nightjar::sim
