#pragma once

#include <optional>

#include "base/stopwatch.hpp"

namespace nightjar {

/// Estimates from the wall-clock time of the steps so far at which iteration a run reaches its -time_limit.
class TimeLimit {
 public:
  /// `earlier_seconds` were spent before the run was resumed.
  TimeLimit(double limit_seconds, double earlier_seconds)
      : limit_seconds_(limit_seconds), earlier_seconds_(earlier_seconds) {}

  [[nodiscard]] double get_elapsed_seconds() const { return earlier_seconds_ + stopwatch_.get_elapsed_seconds(); }

  /// Call this after each step. The first step is not representative, since it autotunes and fills the caches, so there
  /// is no estimate before the second.
  std::optional<double> estimate_end_iteration(int iteration) {
    const double elapsed_seconds = get_elapsed_seconds();
    if (first_iteration_ < 0) {
      first_iteration_ = iteration;
      first_step_end_seconds_ = elapsed_seconds;
    }
    if (iteration == first_iteration_) return std::nullopt;
    const double seconds_per_iteration = (elapsed_seconds - first_step_end_seconds_) / (iteration - first_iteration_);
    return iteration + (limit_seconds_ - elapsed_seconds) / seconds_per_iteration;
  }

 private:
  Stopwatch stopwatch_;
  double limit_seconds_, earlier_seconds_;
  int first_iteration_ = -1;
  double first_step_end_seconds_ = 0;
};

}  // namespace nightjar
