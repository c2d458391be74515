#include "train/divergence.hpp"

#include <algorithm>
#include <cmath>

namespace nightjar {

bool has_diverged(float loss, const LossScaler& loss_scaler) {
  // Each skipped step halves the loss scale, and 26 halvings span its range, from 2^16 to 2^-10.
  constexpr int max_skipped_steps = 40;
  return !std::isfinite(loss) || loss_scaler.consecutive_skip_count > max_skipped_steps;
}

void throw_divergence_error(const TrainingRun& run, std::string_view quantity, int iteration) {
  const float factor = run.lr_scheduler->get_factor();
  const std::string advice =
      run.graph.training_config.recipe == Recipe::nightjar
          ? format_text("set -rate_factor {:g}", factor / 4)
          : format_text("lower learning_rate{}, raise burn_in, or set max_delta=5 in each [yolo]",
                        factor > 1 ? " or -rate_factor" : "");
  throw FatalTrainingError(format_text(
      "{}: training diverged: {} is not finite at iteration {}. The checkpoints saved so far are valid. The "
      "learning rate is probably too high: {}{}",
      run.graph.net_section.get_location("learning_rate").to_string(), quantity, iteration, advice,
      run.network->get_backend().get_dtype() == DataType::f32 ? "" : "; or add -precision float"));
}

std::vector<float> read_validated_parameters(const TrainingRun& run) {
  std::vector<float> parameters = run.network->get_parameters().read();
  if (const int layer_index = find_first_non_finite_layer(run.graph, parameters); layer_index >= 0)
    throw_divergence_error(run, format_text("a weight of layer {}", layer_index), run.progress.iteration);
  if (run.group.get_world_size() == 1) return parameters;
  const std::vector<std::uint64_t> digests = run.group.all_gather_values(compute_digest(parameters));
  if (std::ranges::count(digests, digests[0]) < run.group.get_world_size())
    run.group.report_corrupt_all_reduce(
        "the workers' weights differ after averaging, so a device or an interconnect is corrupting data");
  return parameters;
}

}  // namespace nightjar
