#pragma once

// Which checkpoints are saved after a step. Every rank calls these functions, and only rank 0 writes files.

#include "train/training_run.hpp"

namespace nightjar {

/// Returns whether the last step finished the run or reached one of its save intervals.
bool is_save_due(const TrainingRun& run);

/// Saves the periodic NAME_ITERATION.weights and NAME_final.weights, if they are due.
void save_due_weights(TrainingRun& run, const SharedParameters& parameters);

void save_final_weights(TrainingRun& run, const SharedParameters& parameters);

/// Saves the EMA weights, and `last` with the state that resumes the run. If `required`, a failure to save `last`
/// throws FatalTrainingError.
void save_last_checkpoint(TrainingRun& run, const SharedParameters& parameters, ReplicaStates replicas, bool required);

}  // namespace nightjar
