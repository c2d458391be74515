#include "train/batch_sharding.hpp"

#include <algorithm>

#include "base/portable.hpp"

namespace nightjar {
namespace {

/// The largest shard may exceed its minimum possible size by this factor if that allows larger micro-batches.
constexpr double max_imbalance = 1.125;

/// All micro-batches of a rank have the same size, so shard sizes are multiples of the result.
int choose_micro_batch_size(int global_batch_size, int world_size, int max_size) {
  const auto get_largest_shard_size = [&](int size) { return ceil_div(global_batch_size / size, world_size) * size; };
  std::vector<int> candidate_sizes;  // descending
  for (int size = max_size; size >= std::min(min_shard_size, max_size); --size)
    if (global_batch_size % size == 0) candidate_sizes.push_back(size);
  const int optimal_shard_size = get_largest_shard_size(std::ranges::min(candidate_sizes, {}, get_largest_shard_size));
  return *std::ranges::find_if(
      candidate_sizes, [&](int size) { return get_largest_shard_size(size) <= max_imbalance * optimal_shard_size; });
}

}  // namespace

int get_iteration_batch_size(const TrainingConfig& config) {
  return config.batch / config.subdivisions * config.subdivisions;
}

int get_requested_micro_batch_size(const TrainingConfig& config, int max_shard_size) {
  return std::min(config.batch / config.subdivisions, max_shard_size);
}

int get_global_batch_size(int batch_size, int batch_scale, int world_size) {
  return std::max(batch_size * batch_scale, min_shard_size * world_size);
}

std::vector<Shard> shard_batch(int global_batch_size, int world_size, int max_micro_batch_size) {
  const bool fits_one_micro_batch = ceil_div(global_batch_size, world_size) <= max_micro_batch_size;
  const int granule_size =
      fits_one_micro_batch ? 1 : choose_micro_batch_size(global_batch_size, world_size, max_micro_batch_size);
  const int granule_count = global_batch_size / granule_size;
  std::vector<Shard> shards;
  for (int rank = 0, offset = 0; rank < world_size; ++rank) {
    const int size = granule_size * (granule_count / world_size + (rank < granule_count % world_size ? 1 : 0));
    shards.push_back({.offset = offset, .size = size, .micro_batch_size = fits_one_micro_batch ? size : granule_size});
    offset += size;
  }
  return shards;
}

}  // namespace nightjar
