#pragma once

#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "engine/inference_plan.hpp"

namespace nightjar {

struct BenchmarkResult {
  int batch_size = 1;
  /// The median end-to-end time of one iteration: from 8-bit host pixels to detections, or to updated weights.
  double median_seconds = 0;
  /// The mean time of each layer, with a synchronization after each op. On a GPU this overstates small layers.
  std::vector<double> layer_seconds;
  std::size_t activation_bytes = 0;
};

/// Both run two warm-up iterations, then measure for about `duration_seconds`.
BenchmarkResult benchmark_inference(const Graph& graph, std::span<const float> parameters,
                                    std::unique_ptr<Backend> backend, const InferenceOptions& options,
                                    double duration_seconds);
BenchmarkResult benchmark_training(const Graph& graph, std::span<const float> parameters,
                                   std::unique_ptr<Backend> backend, int batch_size, double duration_seconds);

/// The FLOPs of a direct convolution on one image, at 2 per multiply-add. 0 for other layer types.
double count_layer_flops(const Layer& layer);

}  // namespace nightjar
