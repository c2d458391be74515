#pragma once

#include "data/dataset.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// The host CPU time, over all threads, that one training sample costs in each case.
struct LoaderBenchmarkResult {
  double decode_seconds = 0;  // for comparison: reading and decoding one image at its full size
  double gpu_cached_seconds = 0, gpu_first_epoch_seconds = 0, gpu_uncached_seconds = 0, cpu_cached_seconds = 0;
};

/// Runs the data loader on `image_paths`, with the augmentations and the batch of `graph`, for about `duration_seconds`
/// of CPU time per case. It needs no GPU: the GPU cases stage their uploads, and then discard them.
LoaderBenchmarkResult benchmark_loader(const Graph& graph, std::span<const Path> image_paths, int thread_count,
                                       double duration_seconds, const LogCallback& warn);

}  // namespace nightjar
