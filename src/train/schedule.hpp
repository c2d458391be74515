#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/graph.hpp"

namespace nightjar {

/// Returns the cfg's learning rate at `iteration` (1-based), including warmup. `seed` is used by policy=random.
float compute_learning_rate(const LrScheduleOptions& options, int iteration, std::uint64_t seed);

/// Scales the cfg's learning rate for a batch that is `batch_scale` times larger, to compensate for the fewer steps.
class LrScheduler {
 public:
  /// `factor` overrides the default learning rate multiplier for `batch_scale`.
  LrScheduler(const TrainingConfig& config, int batch_scale, std::optional<float> factor);

  /// Returns the learning rate of the step that ends at `iteration`.
  [[nodiscard]] float get_learning_rate(int iteration, std::uint64_t seed) const;
  [[nodiscard]] float get_factor() const { return factor_; }
  [[nodiscard]] std::string get_description() const;

 private:
  LrScheduleOptions options_;
  float factor_;
  int ramp_end_iteration_;  // the full `factor_` applies from this iteration
};

/// Multi-scale training (`random=`): a new input size every 10 steps, determined only by the seed and the iteration.
class InputSizeSchedule {
 public:
  /// Throws if the layers of `graph` do not accept one of the schedule's shapes.
  InputSizeSchedule(const Graph& graph, std::uint64_t seed, int batch_scale = 1);

  /// Returns the input shape of the step that follows `completed_iterations`.
  [[nodiscard]] Shape get_shape(int completed_iterations) const;
  /// Returns every distinct shape that get_shape() can return.
  [[nodiscard]] std::vector<Shape> get_all_shapes() const;

 private:
  [[nodiscard]] Shape get_scaled_shape(float scale) const;

  Shape base_shape_;
  float max_scale_;  // 0 disables multi-scale training
  int size_multiple_, max_batches_, resize_interval_;
  std::uint64_t seed_;
};

}  // namespace nightjar
