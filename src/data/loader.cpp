#include "data/loader.hpp"

#include <algorithm>
#include <numeric>

namespace nightjar {

DataLoader::DataLoader(const Dataset& dataset, const Graph& graph, DataLoaderOptions options, LogCallback warn)
    : dataset_(dataset),
      options_(std::move(options)),
      warn_(std::move(warn)),
      augmenter_(graph),
      cache_(dataset.image_paths, make_cache_options(graph)),
      prefetcher_(
          std::int64_t{ceil_div(options_.end_iteration - options_.first_iteration, options_.iterations_per_step)} *
              options_.shard_size,
          options_.thread_count, std::max(options_.shard_size, 2 * options_.thread_count) + options_.thread_count,
          [this](std::int64_t i, int /*thread_index*/) { return plan_sample(i); }) {}

int DataLoader::get_window_step_count(int batch_size) {
  constexpr int window_image_count = 256;
  return std::max(window_image_count / batch_size, AugmentationPlan::max_warp_count);
}

ImageCacheOptions DataLoader::make_cache_options(const Graph& graph) const {
  int min_side = augmenter_.get_min_source_side(graph.input_shape);
  for (const Shape shape : options_.other_shapes) min_side = std::max(min_side, augmenter_.get_min_source_side(shape));
  // The threads finish their decodes out of order.
  const int window_size =
      (get_window_step_count(options_.batch_size) + 1) * options_.shard_size + options_.thread_count;
  return {.channel_count = graph.input_shape.c,
          .min_side = min_side,
          .capacity_bytes = options_.cache_bytes,
          .window_size = augmenter_.mixes_images() ? static_cast<std::size_t>(window_size) : 0};
}

std::vector<PlannedSample> DataLoader::get_next_samples(int sample_count) {
  std::vector<PlannedSample> samples;
  samples.reserve(sample_count);
  for (int i = 0; i < sample_count; ++i) {
    samples.push_back(prefetcher_.get_next());
    const std::scoped_lock lock(mutex_);
    for (const std::string& message : std::exchange(pending_warnings_, {})) warn_(message);
  }
  return samples;
}

int DataLoader::get_shuffled_index(std::int64_t position) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t epoch = position / dataset_.size();
  if (!permutations_.contains(epoch)) {
    const std::int64_t window_length = std::int64_t{get_window_step_count(options_.batch_size)} * options_.batch_size;
    permutations_.erase(permutations_.begin(),
                        permutations_.lower_bound((position - 2 * window_length) / dataset_.size()));
    std::vector<int> permutation(dataset_.size());
    std::ranges::iota(permutation, 0);
    Random(options_.seed, RandomStream::shuffle, epoch).shuffle(std::span(permutation));
    permutations_[epoch] = std::move(permutation);
  }
  return permutations_[epoch][position % dataset_.size()];
}

LabeledImage DataLoader::load_image(int index) {
  constexpr int max_consecutive_failures = 100;
  for (int failure_count = 0;; index = (index + 1) % dataset_.size()) {
    try {
      return {.decoded = cache_.get_image(index),
              .targets = dataset_.targets[index],
              .class_id = dataset_.class_ids.empty() ? 0 : dataset_.class_ids[index],
              .index = index};
    } catch (const Error& error) {
      if (++failure_count == std::min(dataset_.size(), max_consecutive_failures))
        throw Error("{} consecutive training images could not be read. Last error: {}", failure_count, error.what());
      const std::scoped_lock lock(mutex_);
      if (unreadable_indices_.insert(index).second)
        pending_warnings_.push_back(format_text("skipping an image: {}", error.what()));
    }
  }
}

PlannedSample DataLoader::plan_sample(std::int64_t local_index) {
  const int step_iteration =
      options_.first_iteration + static_cast<int>(local_index / options_.shard_size) * options_.iterations_per_step;
  const std::int64_t global_index = options_.get_first_sample_index(step_iteration) + local_index % options_.shard_size;
  Random random(options_.seed, RandomStream::augmentation, global_index);
  const int window_step_count = get_window_step_count(options_.batch_size);
  std::vector<int> step_distances;  // of the images so far
  const auto load_next_image = [&] {
    int step_distance = 0;
    while (std::ranges::contains(step_distances, step_distance))
      step_distance = 1 + random.sample_index(window_step_count);
    step_distances.push_back(step_distance);
    std::int64_t position = global_index - std::int64_t{step_distance} * options_.batch_size;
    // The first steps have too few predecessors, so their window wraps around to the following steps.
    if (position < 0) position += std::int64_t{window_step_count + 1} * options_.batch_size;
    return load_image(get_shuffled_index(position));
  };
  return augmenter_.plan_sample(options_.get_input_shape(step_iteration), load_next_image, random,
                                options_.allows_mixing(step_iteration));
}

}  // namespace nightjar
