#pragma once

#include <map>
#include <mutex>
#include <set>

#include "base/prefetcher.hpp"
#include "data/augment.hpp"
#include "data/dataset.hpp"
#include "data/image_cache.hpp"

namespace nightjar {

struct DataLoaderOptions {
  std::uint64_t seed = 0;
  int thread_count = 1;
  std::size_t cache_bytes = 0;
  /// The zero-based iteration range [first_iteration, end_iteration). The last step may extend past end_iteration.
  int first_iteration = 0, end_iteration = 0;
  int batch_size = 1, iterations_per_step = 1;  // batch_size is per step, summed over all ranks
  /// This loader yields samples [shard_offset, shard_offset + shard_size) of each step's batch.
  int shard_offset = 0, shard_size = batch_size;
  std::function<Shape(int iteration)> get_input_shape;  // called with a step's first iteration
  std::vector<Shape> other_shapes;  // what get_input_shape can return besides the graph's input shape
  /// Whether a detector's step may use mosaic and mixup. The loader's threads call it ahead of that step.
  std::function<bool(int iteration)> allows_mixing = [](int /*iteration*/) { return true; };

  /// Returns the global index of the shard's first sample in the step that starts at `iteration`.
  [[nodiscard]] std::int64_t get_first_sample_index(int iteration) const {
    return std::int64_t{iteration} * batch_size / iterations_per_step + shard_offset;
  }
};

/// Prefetches the plans of training samples, and their source images. Each sample depends only on the seed, the batch
/// size and its global index, not on the shard, thread count, timing or cache state. An unreadable image is reported
/// once and replaced by the next one in the dataset.
///
/// A sample's first image follows the epoch's permutation. Its partners, for mosaic or mixup, are the first images at
/// the same index of the batch in recent steps. The same rank has decoded those, however the batch is sharded.
class DataLoader {
 public:
  /// `dataset` must outlive the loader.
  DataLoader(const Dataset& dataset, const Graph& graph, DataLoaderOptions options, LogCallback warn);

  /// Returns the number of recent steps that partners come from.
  static int get_window_step_count(int batch_size);

  std::vector<PlannedSample> get_next_samples(int sample_count);
  ImageCache& get_cache() { return cache_; }

 private:
  [[nodiscard]] ImageCacheOptions make_cache_options(const Graph& graph) const;
  PlannedSample plan_sample(std::int64_t local_index);
  /// Returns the dataset index at `position` in the concatenation of all epochs' permutations.
  int get_shuffled_index(std::int64_t position);
  LabeledImage load_image(int index);

  const Dataset& dataset_;
  DataLoaderOptions options_;
  LogCallback warn_;
  Augmenter augmenter_;
  ImageCache cache_;
  std::mutex mutex_;
  std::map<std::int64_t, std::vector<int>> permutations_;  // of recent epochs
  std::set<int> unreadable_indices_;
  std::vector<std::string> pending_warnings_;
  Prefetcher<PlannedSample>
      prefetcher_;  // declared last, so its threads are joined before the other members are destroyed
};

}  // namespace nightjar
