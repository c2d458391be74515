#include "train/micro_batch_selection.hpp"

#include <algorithm>

#include "train/memory_budget.hpp"

namespace nightjar {
namespace {

/// Returns nullopt without -subdivisions.
std::optional<int> get_pinned_size(const TrainingRun& run, int max_shard_size) {
  const int subdivisions = run.options.subdivisions;
  if (subdivisions == 0) return std::nullopt;
  if (run.batch_size % subdivisions != 0)
    throw Error("-subdivisions {} must divide the batch size, {}", subdivisions, run.batch_size);
  return std::min(run.batch_size / subdivisions, max_shard_size);
}

/// Returns nullopt for a new run, if the saved size no longer divides the shards, or if a CPU run's `cfg_size` changed.
std::optional<int> get_resumed_size(const TrainingRun& run, int max_shard_size, int cfg_size) {
  const int saved_size = run.state.micro_batch_size;
  if (saved_size <= 0 || (saved_size < max_shard_size && run.batch_size % saved_size != 0)) return std::nullopt;
  if (run.backend->is_host() && run.state.requested_micro_batch_size != cfg_size) return std::nullopt;
  return std::min(saved_size, max_shard_size);
}

}  // namespace

void select_micro_batch_size(TrainingRun& run) {
  const int max_shard_size = ceil_div(run.global_batch_size, run.group.get_world_size());
  const int cfg_size = get_requested_micro_batch_size(run.graph.training_config, max_shard_size);
  const std::optional<int> pinned_size = get_pinned_size(run, max_shard_size);
  const std::optional<int> required_size = pinned_size ? pinned_size : get_resumed_size(run, max_shard_size, cfg_size);
  const int local_size = find_max_micro_batch_size(
      run.graph, *run.backend, run.size_schedule->get_all_shapes(), run.options.evaluate_map, run.warn,
      {.max_shard_size = max_shard_size,
       .ranks_on_device = run.group.count_ranks_on_device(*run.backend),
       .reserved_bytes = run.group.get_world_size() > 1 ? ModelAverager::get_memory_bytes(run.graph) : 0},
      required_size);
  const int size = std::ranges::min(run.group.all_gather_values(local_size));
  run.state.micro_batch_size = size;
  run.state.requested_micro_batch_size = cfg_size;

  if (pinned_size) {
    if (size < *pinned_size)
      throw Error("-subdivisions {} needs a micro-batch size of {}, but only {} fits in memory; raise it to {}",
                  run.options.subdivisions, *pinned_size, size, run.batch_size / size);
  } else if (required_size) {
    if (size < *required_size) {
      run.warn(format_text("the resumed run's micro-batch size of {} does not fit in memory, so it is lowered to {}",
                           *required_size, size));
    } else if (size != cfg_size) {
      run.observer.log_info(
          format_text("The resumed run keeps its micro-batch size of {}; -subdivisions N changes it", size));
    }
  } else if (size < std::min(local_size, cfg_size)) {
    run.warn(format_text("subdivisions is raised to {}, as another worker's memory requires; the batch stays {}",
                         run.batch_size / size, run.batch_size));
  } else if (size > cfg_size) {
    run.observer.log_info(
        format_text("The micro-batch size is raised from {} to {}, the largest that fits on the GPU; -subdivisions {} "
                    "keeps the cfg's",
                    cfg_size, size, run.graph.training_config.subdivisions));
  }
}

}  // namespace nightjar
