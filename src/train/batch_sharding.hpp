#pragma once

#include <vector>

#include "model/training_config.hpp"

namespace nightjar {

/// Batch norm needs at least this many images.
constexpr int min_shard_size = 2;

/// Returns the images per iteration: the cfg's batch, rounded down to a multiple of subdivisions.
int get_iteration_batch_size(const TrainingConfig& config);

/// Returns the cfg's micro-batch size: min(batch / subdivisions, max_shard_size).
int get_requested_micro_batch_size(const TrainingConfig& config, int max_shard_size);

/// Returns the images per step across all ranks: `batch_size * batch_scale`, raised if necessary so that every rank has
/// at least min_shard_size.
int get_global_batch_size(int batch_size, int batch_scale, int world_size);

/// One rank's contiguous range of the global batch.
struct Shard {
  int offset = 0, size = 0;
  int micro_batch_size = 0;  // divides `size`
};

/// Splits the global batch as evenly as possible into shards of whole micro-batches. `max_micro_batch_size` must either
/// divide `global_batch_size` or be at least ceil(global_batch_size / world_size).
std::vector<Shard> shard_batch(int global_batch_size, int world_size, int max_micro_batch_size);

}  // namespace nightjar
