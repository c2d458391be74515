#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "model/digest.hpp"
#include "ops/optimizer_math.hpp"
#include "train/optimizer.hpp"

namespace nightjar {

/// The scalar state that, with the weights and the optimizer state, makes a resumed run match an uninterrupted one. The
/// random streams and the position in the dataset are derived from `seed` and `images_seen`.
struct TrainingState {
  std::uint64_t weights_digest = 0, images_seen = 0, seed = 0;
  int step_count = 0;
  int micro_batch_size = 0, requested_micro_batch_size = 0;  // the latter from the cfg's subdivisions
  int next_eval_iteration = 0;
  float average_loss = 0;
  LossScaler loss_scaler;
  double best_map = -1;           // -1 if there is no `best` checkpoint
  std::uint64_t best_digest = 0;  // of the weights that achieved `best_map`
  double best_score = -1;         // the metric that selected those weights; see Validator
  int evaluations_without_gain = 0;
  Recipe recipe = Recipe::darknet;
  /// Before max_batches because of -time_limit or -early_stop; otherwise 0.
  int end_iteration = 0;
  double elapsed_seconds = 0;  // only counted with -time_limit
};

/// The per-rank arrays of a run that stopped between two synchronizations of its replicas.
struct ReplicaStates {
  int world_size = 0;         // 0 if no replicas are stored
  std::vector<float> base;    // the last average of the parameters
  std::vector<float> arrays;  // [rank][parameters, then the optimizer's arrays][parameter]
};

struct CheckpointState {
  TrainingState training;
  OptimizerState optimizer;
  ReplicaStates replicas;
  std::string cfg_name;             // the cfg's file name; empty in version 1
  std::vector<float> loss_history;  // interleaved (iteration, average loss) pairs, for the chart
};

void write_checkpoint_state(OutputFile& file, const CheckpointState& state);

/// Returns nullopt if the file is missing or belongs to other weights. Throws an Error if it is corrupt or has a newer
/// format version.
std::optional<CheckpointState> read_checkpoint_state(const Path& path, std::uint64_t weights_digest,
                                                     std::uint64_t images_seen);

}  // namespace nightjar
