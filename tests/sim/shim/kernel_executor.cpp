#include "kernel_executor.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "base/random.hpp"
#include "fiber.hpp"
#include "simulator.hpp"

namespace nightjar::sim {
namespace {

constexpr int cp_async_bytes = 16;

enum class ThreadState : std::uint8_t {
  not_started,
  ready,
  at_warp_barrier,
  at_block_barrier,
  at_dependency_wait,
  spinning,
  exited
};

struct PendingCopy {
  void* destination;
  const void* source;
  int bytes, commit_group;

  /// ASan intercepts this memcpy, and so checks `source`.
  void execute() const { std::memcpy(std::memset(destination, 0, cp_async_bytes), source, bytes); }
};

struct PendingWgmma {
  WgmmaArgs args;
  WarpOperation operation;
  int commit_group;

  void execute() { run_warp_operation(operation, &args); }
};

/// Executes and removes the operations whose commit group is below `end_group`.
template <class Operation>
void complete_groups(std::vector<Operation>& operations, int end_group) {
  auto operation = operations.begin();
  for (; operation != operations.end() && operation->commit_group < end_group; ++operation) operation->execute();
  operations.erase(operations.begin(), operation);
}

struct Mbarrier {
  int phase = 0, pending_bytes = 0;
  std::vector<std::function<void()>> pending_copies;
};

struct SimulatedThread {
  Fiber fiber;
  ThreadState state = ThreadState::exited;
  int barrier_line = 0, copy_group_count = 0, wgmma_group_count = 0;
  bool called_dependency_wait = false;
  WarpOperation warp_operation = nullptr;
  void* arguments = nullptr;
  std::vector<PendingCopy> pending_copies;
  std::vector<PendingWgmma> pending_wgmmas;
};

using Threads = std::span<SimulatedThread>;

bool has_state(Threads threads, ThreadState state) {
  return std::ranges::contains(threads, state, &SimulatedThread::state);
}

void wake_threads(Threads threads, ThreadState state) {
  for (SimulatedThread& thread : threads)
    if (thread.state == state) thread.state = ThreadState::ready;
}

class Shuffler {
 public:
  explicit Shuffler(std::uint64_t seed) : reverse_(seed == 0), random_(seed) {}

  std::vector<int> make_permutation(int count) {
    std::vector<int> indices(count);
    std::ranges::iota(indices, 0);
    std::ranges::reverse(indices);
    if (!reverse_) random_.shuffle(std::span(indices));
    return indices;
  }

 private:
  bool reverse_;
  Random random_;
};

/// Sets of threads whose fibers are idle, for reuse by later kernels of this host thread.
thread_local std::vector<std::vector<SimulatedThread>> idle_thread_sets;
constinit thread_local KernelScheduler* scheduler = nullptr;

}  // namespace

/// Runs the blocks of one kernel in turn, with one fiber per thread of the current block.
class KernelScheduler {
 public:
  KernelScheduler(KernelLaunch launch, std::uint64_t seed)
      : launch_(std::move(launch)),
        shuffler_(seed),
        remaining_blocks_(
            shuffler_.make_permutation(static_cast<int>(launch_.grid_dim.x * launch_.grid_dim.y * launch_.grid_dim.z))),
        shared_memory_(launch_.shared_bytes) {
    if (!idle_thread_sets.empty()) {
      thread_set_ = std::move(idle_thread_sets.back());
      idle_thread_sets.pop_back();
    }
    while (std::ssize(thread_set_) < launch_.threads_per_block)
      thread_set_.push_back({.fiber = Fiber(run_fiber, static_cast<int>(thread_set_.size()))});
    threads_ = std::span(thread_set_).first(launch_.threads_per_block);
    start_block();
  }

  void run_until_dependency_wait() {
    is_predecessor_running_ = true;
    run_block();
    is_predecessor_running_ = false;
    wake_threads(threads_, ThreadState::at_dependency_wait);
  }

  std::string run_to_completion() {
    for (;;) {
      run_block();
      check_block_exit();
      if (!error_message_.empty()) return error_message_;  // fibers that are suspended in the kernel cannot be reused
      if (remaining_blocks_.empty()) break;
      start_block();
    }
    idle_thread_sets.push_back(std::move(thread_set_));
    return {};
  }

  [[nodiscard]] SimulatedThread& get_current_thread() const { return *current_thread_; }
  [[nodiscard]] bool is_predecessor_running() const { return is_predecessor_running_; }
  std::map<const std::uint64_t*, Mbarrier>& get_mbarriers() { return mbarriers_; }

  /// Only the first error is kept.
  void report_error(const char* message) {
    if (error_message_.empty()) error_message_ = message;
  }

  void suspend_thread(ThreadState state) {
    SimulatedThread& thread = *current_thread_;
    thread.state = state;
    thread.fiber.switch_to(select_next_lane() ? current_thread_->fiber : host_fiber_);
  }

 private:
  /// A fiber runs successive CUDA threads. If the next lane has not started, it needs no context switch.
  static void run_fiber() {
    for (;;) {
      scheduler->launch_.body();
      SimulatedThread& thread = *scheduler->current_thread_;
      thread.state = ThreadState::exited;
      if (!scheduler->select_next_lane()) {
        thread.fiber.switch_to(scheduler->host_fiber_);
      } else if (SimulatedThread& next_thread = *scheduler->current_thread_;
                 next_thread.state == ThreadState::not_started) {
        std::swap(thread.fiber, next_thread.fiber);
      } else {
        thread.fiber.switch_to(next_thread.fiber);
      }
    }
  }

  void start_block() {
    const auto [grid_x, grid_y, grid_z] = static_cast<uint3>(launch_.grid_dim);
    const unsigned index = remaining_blocks_.front();
    remaining_blocks_.erase(remaining_blocks_.begin());
    block_index_ = dim3(index % grid_x, index / grid_x % grid_y, index / grid_x / grid_y);
    std::ranges::fill(shared_memory_, std::byte{0xff});
    mbarriers_.clear();
    for (SimulatedThread& thread : threads_) {
      thread.state = ThreadState::not_started;
      thread.called_dependency_wait = false;
    }
  }

  /// Makes the next runnable thread of remaining_lanes_ current. Returns false if there is none.
  bool select_next_lane() {
    while (!remaining_lanes_.empty()) {
      const int lane = remaining_lanes_.front();
      remaining_lanes_ = remaining_lanes_.subspan(1);
      if (lane >= std::ssize(warp_) ||
          (warp_[lane].state != ThreadState::ready && warp_[lane].state != ThreadState::not_started))
        continue;
      current_thread_ = &warp_[lane];
      thread_context.thread_index = static_cast<int>(current_thread_ - threads_.data());
      return true;
    }
    return false;
  }

  /// Runs until every lane is at a block barrier or has exited, or until a lane waits for an mbarrier or another
  /// kernel.
  void run_warp(Threads warp, std::span<const int> lane_order) {
    warp_ = warp;
    while (error_message_.empty()) {
      remaining_lanes_ = lane_order;
      if (select_next_lane()) host_fiber_.switch_to(current_thread_->fiber);
      if (!has_state(warp, ThreadState::at_warp_barrier) || has_state(warp, ThreadState::spinning) ||
          has_state(warp, ThreadState::at_dependency_wait))
        return;
      void* arguments[32];
      for (int lane = 0; lane < 32; ++lane) {
        if (lane >= std::ssize(warp) || warp[lane].state != ThreadState::at_warp_barrier ||
            warp[lane].warp_operation != warp[0].warp_operation) {
          report_error("not all 32 lanes reached a warp-wide operation");
          return;
        }
        arguments[lane] = warp[lane].arguments;
        warp[lane].state = ThreadState::ready;
      }
      warp[0].warp_operation(arguments);
    }
  }

  /// Runs until every thread has exited, or until one waits for the preceding kernel.
  void run_block() {
    scheduler = this;
    thread_context = {.block_index = block_index_,
                      .grid_dim = launch_.grid_dim,
                      .shared_memory = shared_memory_.data(),
                      .shared_bytes = launch_.shared_bytes,
                      .arch = get_config().arch};
    const int thread_count = launch_.threads_per_block;
    while (error_message_.empty()) {
      const std::vector<int> lane_order = shuffler_.make_permutation(32);
      for (const int warp_index : shuffler_.make_permutation((thread_count + 31) / 32))
        run_warp(threads_.subspan(std::size_t{32} * warp_index, std::min(32, thread_count - 32 * warp_index)),
                 lane_order);
      if (is_predecessor_running_ && has_state(threads_, ThreadState::at_dependency_wait)) return;
      if (has_state(threads_, ThreadState::spinning)) {
        wake_threads(threads_, ThreadState::spinning);
        continue;
      }
      if (!has_state(threads_, ThreadState::at_block_barrier)) return;
      for (const SimulatedThread& thread : threads_)
        if (thread.state != ThreadState::at_block_barrier || thread.barrier_line != threads_[0].barrier_line)
          report_error("the threads of a block did not all reach the same barrier");
      wake_threads(threads_, ThreadState::at_block_barrier);
    }
  }

  void check_block_exit() {
    for (const SimulatedThread& thread : threads_) {
      if (!thread.called_dependency_wait) report_error("a thread exited without executing griddepcontrol.wait");
      if (!thread.pending_copies.empty() || !thread.pending_wgmmas.empty())
        report_error("a thread exited with a pending cp.async or wgmma");
    }
    for (const auto& [address, barrier] : mbarriers_)
      if (!barrier.pending_copies.empty()) report_error("a block exited with a pending TMA copy");
  }

  KernelLaunch launch_;
  Shuffler shuffler_;
  std::vector<int> remaining_blocks_;
  std::vector<std::byte> shared_memory_;  // exact size, so that ASan detects overruns
  std::vector<SimulatedThread> thread_set_;
  Threads threads_, warp_;
  std::span<const int> remaining_lanes_;
  SimulatedThread* current_thread_ = nullptr;
  dim3 block_index_;
  Fiber host_fiber_;
  std::map<const std::uint64_t*, Mbarrier> mbarriers_;
  bool is_predecessor_running_ = false;
  std::string error_message_;
};

KernelExecution::KernelExecution(KernelLaunch launch, std::uint64_t seed)
    : scheduler_(std::make_unique<KernelScheduler>(std::move(launch), seed)) {}
KernelExecution::~KernelExecution() = default;
void KernelExecution::run_until_dependency_wait() { scheduler_->run_until_dependency_wait(); }
std::string KernelExecution::run_to_completion() { return scheduler_->run_to_completion(); }

void sync_block(int source_line) {
  scheduler->get_current_thread().barrier_line = source_line;
  scheduler->suspend_thread(ThreadState::at_block_barrier);
}

void run_warp_operation(WarpOperation warp_operation, void* arguments) {
  scheduler->get_current_thread().warp_operation = warp_operation;
  scheduler->get_current_thread().arguments = arguments;
  scheduler->suspend_thread(ThreadState::at_warp_barrier);
}

void wait_for_grid_dependency() {
  scheduler->get_current_thread().called_dependency_wait = true;
  if (scheduler->is_predecessor_running()) scheduler->suspend_thread(ThreadState::at_dependency_wait);
}

void issue_cp_async(void* destination, const void* source, int bytes) {
  if ((reinterpret_cast<std::uintptr_t>(destination) | reinterpret_cast<std::uintptr_t>(source)) % cp_async_bytes !=
          0 ||
      bytes < 0 || bytes > cp_async_bytes || !is_in_shared_memory(destination, cp_async_bytes)) {
    scheduler->report_error("cp.async is misaligned, copies more than 16 bytes, or writes outside shared memory");
    return;
  }
  SimulatedThread& thread = scheduler->get_current_thread();
  const PendingCopy copy{
      .destination = destination, .source = source, .bytes = bytes, .commit_group = thread.copy_group_count};
  if (scheduler->is_predecessor_running()) {
    copy.execute();
  } else {
    std::memset(destination, 0xff, cp_async_bytes);
    thread.pending_copies.push_back(copy);
  }
}

void commit_cp_async_group() { ++scheduler->get_current_thread().copy_group_count; }

void wait_cp_async_groups(int max_pending_groups) {
  SimulatedThread& thread = scheduler->get_current_thread();
  complete_groups(thread.pending_copies, thread.copy_group_count - max_pending_groups);
}

void init_mbarrier(std::uint64_t* barrier) {
  if (!is_in_shared_memory(barrier, sizeof *barrier)) {
    scheduler->report_error("an mbarrier is outside shared memory");
  } else {
    *barrier = 0;
  }
  scheduler->get_mbarriers()[barrier] = {};
}

void expect_bytes(std::uint64_t* barrier, int bytes) { scheduler->get_mbarriers().at(barrier).pending_bytes += bytes; }

void issue_tma_copy(std::uint64_t* barrier, void* destination, int bytes, std::function<void()> execute) {
  if ((static_cast<char*>(destination) - static_cast<char*>(thread_context.shared_memory)) % 1024 != 0)
    scheduler->report_error("the destination of a TMA copy is not 1024-byte aligned");
  std::memset(destination, 0xff, bytes);
  if (scheduler->is_predecessor_running()) std::exchange(execute, [] {})();
  Mbarrier& mbarrier = scheduler->get_mbarriers().at(barrier);
  mbarrier.pending_bytes -= bytes;
  mbarrier.pending_copies.push_back(std::move(execute));
}

void wait_for_phase(std::uint64_t* barrier, int parity) {
  Mbarrier& mbarrier = scheduler->get_mbarriers().at(barrier);
  for (int spin_count = 0;
       mbarrier.phase % 2 == parity && (mbarrier.pending_copies.empty() || mbarrier.pending_bytes != 0); ++spin_count) {
    if (spin_count == 100) scheduler->report_error("deadlock: an mbarrier phase never completes");
    scheduler->suspend_thread(ThreadState::spinning);
  }
  if (mbarrier.phase % 2 != parity) return;
  for (const auto& execute : std::exchange(mbarrier.pending_copies, {})) execute();
  ++mbarrier.phase;
}

void issue_wgmma(WarpOperation operation, const WgmmaArgs& args) {
  SimulatedThread& thread = scheduler->get_current_thread();
  thread.pending_wgmmas.push_back({.args = args, .operation = operation, .commit_group = thread.wgmma_group_count});
}

void commit_wgmma_group() { ++scheduler->get_current_thread().wgmma_group_count; }

void wait_wgmma_groups(int max_pending_groups) {
  SimulatedThread& thread = scheduler->get_current_thread();
  complete_groups(thread.pending_wgmmas, thread.wgmma_group_count - max_pending_groups);
}

}  // namespace nightjar::sim
