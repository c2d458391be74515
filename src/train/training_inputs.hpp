#pragma once

#include "eval/evaluate.hpp"
#include "model/weights.hpp"
#include "train/checkpoint_store.hpp"
#include "train/trainer.hpp"

namespace nightjar {

/// The class names and the training and validation datasets.
struct TrainingDatasets {
  std::vector<std::string> class_names;
  Dataset training;
  ValidationSet validation;
};

TrainingDatasets load_training_datasets(DataFile& data_file, const Graph& graph, bool with_validation,
                                        DatasetOptions options);

/// The parameters, iteration and optimizer state that a run starts from.
struct InitialState {
  std::vector<float> parameters;
  int iteration = 0;
  std::uint64_t images_seen = 0;  // from the header of the weights file
  CheckpointState checkpoint_state;
};

/// Reads or initializes the weights, and reads their state file if there is one. Called only on rank 0.
InitialState load_initial_state(const TrainOptions& options, const Graph& graph, DataFile& data_file, int batch_size,
                                const CheckpointStore& checkpoint_store, TrainObserver& observer);

/// Collective. Copies rank 0's parameters, iteration, training state and optimizer state to all ranks.
void broadcast_initial_state(ProcessGroup& group, InitialState& initial_state);

}  // namespace nightjar
