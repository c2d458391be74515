#pragma once

#include "data/data_file.hpp"
#include "model/weights.hpp"
#include "train/train_observer.hpp"
#include "train/train_options.hpp"

namespace nightjar {

/// Reads the checkpoint or backbone of options.weights_path, and initializes the layers that it lacks from `seed`. A
/// new run with the nightjar recipe also keeps what it can of the heads of a model with other classes.
Weights load_initial_weights(const TrainOptions& options, const Graph& graph, DataFile& data_file, std::uint64_t seed,
                             TrainObserver& observer);

}  // namespace nightjar
