#pragma once

#include <optional>
#include <span>

#include "backend/backend.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// Returns the device memory that training needs. `with_validation` adds the inference network for -map.
std::size_t get_training_memory_bytes(const Graph& graph, Backend& backend, std::span<const Shape> input_shapes,
                                      bool with_validation, int micro_batch_size);

/// Returns the capacity of the device's image cache, once the training network and the optimizer exist: half of the
/// memory that is free, and that validation does not need.
std::size_t get_device_cache_bytes(const Graph& graph, Backend& backend, bool with_validation);

/// The effects of data parallelism on one rank's memory budget.
struct RankMemoryBudget {
  int max_shard_size = Section::no_limit;
  int ranks_on_device = 1;  // ranks that share the device's free memory equally
  std::size_t reserved_bytes = 0;
};

/// Returns `max_size` if that fits in free device memory at every one of `input_shapes`, and otherwise the largest
/// divisor of the cfg's batch that fits. It never reduces the size below 2, because batch norm trains poorly there; if
/// 2 does not fit, it throws an Error with the required memory.
///
/// The default `max_size` is the whole batch on a GPU and the cfg's size on the CPU, limited to the shard. With that
/// default, a result below the cfg's size is reported to `warn`.
int find_max_micro_batch_size(const Graph& graph, Backend& backend, std::span<const Shape> input_shapes,
                              bool with_validation, const LogCallback& warn, const RankMemoryBudget& budget = {},
                              std::optional<int> max_size = std::nullopt);

}  // namespace nightjar
