#pragma once

#include "train/training_run.hpp"

namespace nightjar {

/// Collective. Opens the device, reads and validates every input, and allocates the model and its optimizer.
TrainingRun set_up_training(const TrainOptions& options, ProcessGroup& group, SupervisorClient& supervisor,
                            TrainObserver& observer);

/// Logs the configuration of `run`, and notifies the observer and the supervisor.
void report_training_start(const TrainingRun& run);

}  // namespace nightjar
