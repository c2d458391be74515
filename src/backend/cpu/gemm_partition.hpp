#pragma once

#include <algorithm>
#include <numeric>

#include "backend/cpu/context.hpp"

namespace nightjar::cpu {

/// The GEMM C [m, n] = A B of each of `group_count` groups. B's columns are divided into `panel_count` panels.
struct GemmShape {
  Index m = 0;
  int n = 0, panel_count = 0;
  int tile_m = 0;  // blocks of rows start at multiples of it
  int group_count = 1;
  int row_cost = 1;  // of a row of A that several threads need, relative to a column of B
};

struct GemmTask {
  int group = 0;
  Range rows, panels;
  /// False if the thread's previous task had the same rows of A, which may then be reused from the scratch buffer.
  bool has_new_rows = true;
};

/// How the blocks of a GemmPartition are subdivided for load balancing.
enum class TaskSplit : std::uint8_t {
  rows,    // for kernels that load all their panels for every few rows
  panels,  // for kernels that amortize loading a panel over the whole block
};

/// Divides a GEMM into blocks of rows (M) and blocks of panels (N), and those into tasks.
class GemmPartition {
 public:
  GemmPartition(int thread_count, const GemmShape& shape, Index max_block_m, TaskSplit split) : shape_(shape) {
    // Partition the larger operand, the weights (N) or the input (M), among the threads. Each reads all of the other.
    if (shape.n > shape.row_cost * shape.m) n_block_count_ = std::gcd(thread_count, shape.panel_count);
    const int threads_per_n_block = thread_count / n_block_count_;
    if (split == TaskSplit::rows && thread_count > 1)
      max_block_m =
          std::min(max_block_m, std::max<Index>(shape.m / (tasks_per_thread * threads_per_n_block), min_split_rows));
    const auto balanced_block_count = round_up<Index>(ceil_div(shape.m, max_block_m), threads_per_n_block);
    m_block_count_ = static_cast<int>(std::min(balanced_block_count, ceil_div<Index>(shape.m, shape.tile_m)));
    if (m_block_count_ * n_block_count_ < thread_count)
      n_block_count_ = std::min(shape.panel_count, ceil_div(thread_count, m_block_count_));
    if (split == TaskSplit::panels && thread_count > 1)
      tasks_per_block_ =
          std::min(shape.panel_count / n_block_count_,
                   ceil_div(tasks_per_thread * thread_count, m_block_count_ * n_block_count_ * shape.group_count));
  }

  [[nodiscard]] Index get_max_block_m() const {
    return ceil_div<Index>(ceil_div<Index>(shape_.m, shape_.tile_m), m_block_count_) * shape_.tile_m;
  }
  /// Whether several threads compute different panels for all rows.
  [[nodiscard]] bool are_rows_shared() const { return m_block_count_ == 1 && n_block_count_ > 1; }

  /// Calls body(GemmTask, scratch) in parallel. A block's tasks are consecutive, so they usually run on one thread.
  template <class Body>
  void run(CpuContext& context, Index scratch_floats, const Body& body) const {
    const int a_block_count = m_block_count_ * shape_.group_count;
    const auto get_a_block = [&](int task) { return task / tasks_per_block_ % a_block_count; };
    context.parallel_for_with_history(
        a_block_count * n_block_count_ * tasks_per_block_, scratch_floats,
        [&](int task, int previous_task, float* scratch) {
          const int a_block = get_a_block(task);
          const int n_block = task / tasks_per_block_ / a_block_count;
          body(GemmTask{.group = a_block % shape_.group_count,
                        .rows =
                            Range::get_partition(shape_.m, m_block_count_, a_block / shape_.group_count, shape_.tile_m),
                        .panels = Range::get_partition(shape_.panel_count, n_block_count_ * tasks_per_block_,
                                                       n_block * tasks_per_block_ + task % tasks_per_block_),
                        .has_new_rows = previous_task < 0 || get_a_block(previous_task) != a_block},
               scratch);
        });
  }

 private:
  /// Enough tasks for work stealing to balance cores of unequal speed.
  static constexpr int tasks_per_thread = 16;
  static constexpr int min_split_rows = 48;

  GemmShape shape_;
  int m_block_count_ = 1, n_block_count_ = 1, tasks_per_block_ = 1;
};

}  // namespace nightjar::cpu
