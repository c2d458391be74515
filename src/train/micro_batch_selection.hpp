#pragma once

#include "train/training_run.hpp"

namespace nightjar {

/// Collective. Sets the micro-batch sizes in `run.state`, and logs the choice. -subdivisions takes precedence, then the
/// size of a resumed run, and then the device's default. Only -subdivisions is never lowered to fit the memory.
void select_micro_batch_size(TrainingRun& run);

}  // namespace nightjar
