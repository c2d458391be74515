#pragma once

#include "train/training_run.hpp"

namespace nightjar {

/// Returns whether a step's loss is not finite, or the gradients have overflowed at every loss scale.
bool has_diverged(float loss, const LossScaler& loss_scaler);

/// Throws a FatalTrainingError which says that `quantity` is not finite at `iteration`, and suggests remedies.
[[noreturn]] void throw_divergence_error(const TrainingRun& run, std::string_view quantity, int iteration);

/// Collective. Returns the parameters, after checking that they are finite and identical on all ranks. Call it after
/// ModelAverager::synchronize_replicas().
std::vector<float> read_validated_parameters(const TrainingRun& run);

}  // namespace nightjar
