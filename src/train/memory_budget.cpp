#include "train/memory_budget.hpp"

#include <algorithm>

#include "engine/network.hpp"
#include "train/batch_sharding.hpp"
#include "train/optimizer.hpp"

namespace nightjar {
namespace {

std::size_t get_validation_memory_bytes(const Graph& graph, Backend& backend, bool with_validation) {
  return with_validation ? Network::estimate_memory_bytes(graph, backend, 1) : 0;
}

}  // namespace

std::size_t get_training_memory_bytes(const Graph& graph, Backend& backend, std::span<const Shape> input_shapes,
                                      bool with_validation, int micro_batch_size) {
  return Optimizer::get_memory_bytes(graph) + get_validation_memory_bytes(graph, backend, with_validation) +
         TrainingNetwork::estimate_memory_bytes(graph, backend, micro_batch_size, input_shapes);
}

std::size_t get_device_cache_bytes(const Graph& graph, Backend& backend, bool with_validation) {
  const std::size_t free_bytes = backend.get_available_memory();
  return (free_bytes - std::min(free_bytes, get_validation_memory_bytes(graph, backend, with_validation))) / 2;
}

int find_max_micro_batch_size(const Graph& graph, Backend& backend, std::span<const Shape> input_shapes,
                              bool with_validation, const LogCallback& warn, const RankMemoryBudget& budget,
                              std::optional<int> max_size) {
  const int batch_size = get_iteration_batch_size(graph.training_config);
  const int cfg_size = get_requested_micro_batch_size(graph.training_config, budget.max_shard_size);
  const int requested_size =
      max_size.value_or(backend.is_host() ? cfg_size : std::min(batch_size, budget.max_shard_size));
  const std::size_t free_bytes = backend.get_available_memory() / budget.ranks_on_device;
  const auto get_required_bytes = [&](int micro_batch_size) {
    return get_training_memory_bytes(graph, backend, input_shapes, with_validation, micro_batch_size) +
           budget.reserved_bytes;
  };
  const auto to_mebibytes = [](std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); };

  int smallest_size = requested_size;
  for (int micro_batch_size = requested_size; micro_batch_size >= std::min(requested_size, min_shard_size);
       --micro_batch_size) {
    if (micro_batch_size < requested_size && batch_size % micro_batch_size != 0) continue;
    smallest_size = micro_batch_size;
    if (get_required_bytes(micro_batch_size) > free_bytes) continue;
    if (!max_size && micro_batch_size < cfg_size)
      warn(
          format_text("subdivisions={} needs {:.1f} MiB and {:.1f} are free, so it is raised to {}; the batch stays {}",
                      graph.training_config.subdivisions, to_mebibytes(get_required_bytes(cfg_size)),
                      to_mebibytes(free_bytes), batch_size / micro_batch_size, batch_size));
    return micro_batch_size;
  }
  throw Error(graph.net_section.get_location("width"),
              "training needs {:.1f} MiB even with a micro-batch size of {}, and {:.1f} are free on {}. Lower width "
              "and height{}{}, or stop other programs that use the device",
              to_mebibytes(get_required_bytes(smallest_size)), smallest_size, to_mebibytes(free_bytes),
              backend.get_description(), graph.get_loader_head().random > 0 ? ", set random=0 in the last [yolo]" : "",
              with_validation ? ", omit -map" : "");
}

}  // namespace nightjar
