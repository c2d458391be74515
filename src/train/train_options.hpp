#pragma once

#include <optional>

#include "device/device.hpp"
#include "eval/average_precision.hpp"
#include "model/graph.hpp"

namespace nightjar {

struct TrainOptions {
  Task task = Task::detection;
  Path data_path, cfg_path;
  /// The files' contents when the command started, so that later edits do not affect a restart.
  std::vector<std::string> data_lines, cfg_lines;
  std::optional<Path> weights_path;
  DeviceRequest device;
  std::optional<Recipe> recipe;  // if unset, the .data file's
  /// From -seed. If unset, a resumed run keeps its saved seed, and a new run uses `generated_seed`.
  std::optional<std::uint64_t> seed;
  std::uint64_t generated_seed = 0;
  bool is_restart = false;           // after a worker failure, so existing output files belong to this run
  int subdivisions = 0;              // micro-batches per batch; if 0, see select_micro_batch_size()
  int sync_every = 4;                // steps between two averagings of each parameter
  int batch_scale = 1;               // iterations per step: a step trains on this many of the cfg's batches
  std::optional<float> rate_factor;  // learning rate multiplier; if unset, derived from `batch_scale`
  int save_interval = 0;             // iterations between numbered checkpoints; if 0, the .data file's saveweights
  std::size_t cache_bytes = 0;       // capacity of the decoded image cache
  bool clear = false;                // start at iteration 0 regardless of the weights' images seen
  bool skip_bad = false;
  bool evaluate_map = false;
  int early_stop_count = 0;  // evaluations without a gain that end the run; 0 disables early stopping
  std::optional<float> time_limit_minutes;
  int eval_interval_epochs = 4;
  int eval_batch_size = 0;  // if 0, selected from the free memory
  EvalOptions eval_options;
};

}  // namespace nightjar
