#include "benchmark/benchmark.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "benchmark/synthetic_trainer.hpp"
#include "detect/detect.hpp"

namespace nightjar {
namespace {

template <class NetworkType>
BenchmarkResult run_benchmark(NetworkType& network, int batch_size, double duration_seconds,
                              const std::function<void()>& run_iteration) {
  run_iteration();  // autotunes the convolution algorithms
  run_iteration();  // captures the CUDA graph
  std::vector<double> iteration_seconds;
  for (const Stopwatch total_stopwatch;
       iteration_seconds.empty() || total_stopwatch.get_elapsed_seconds() < duration_seconds / 2;) {
    const Stopwatch stopwatch;
    run_iteration();
    iteration_seconds.push_back(stopwatch.get_elapsed_seconds());
  }
  std::ranges::sort(iteration_seconds);
  BenchmarkResult result{.batch_size = batch_size,
                         .median_seconds = iteration_seconds[iteration_seconds.size() / 2],
                         .layer_seconds = std::vector<double>(network.get_graph().size()),
                         .activation_bytes = network.get_activation_bytes()};
  int iteration_count = 0;
  for (const Stopwatch total_stopwatch;
       iteration_count == 0 || total_stopwatch.get_elapsed_seconds() < duration_seconds / 2; ++iteration_count)
    network.profile(result.layer_seconds);
  for (double& seconds : result.layer_seconds) seconds /= iteration_count;
  return result;
}

}  // namespace

BenchmarkResult benchmark_inference(const Graph& graph, std::span<const float> parameters,
                                    std::unique_ptr<Backend> backend, const InferenceOptions& options,
                                    double duration_seconds) {
  Network network(graph, parameters, std::move(backend), /*batch_size=*/1, {}, options);
  const std::vector<std::uint8_t> gray_pixels(graph.input_shape.get_element_count(), 128);
  return run_benchmark(network, /*batch_size=*/1, duration_seconds, [&] {
    const ImageView image =
        ImageView::from_hwc(gray_pixels.data(), graph.input_shape.w, graph.input_shape.h, graph.input_shape.c);
    if (graph.get_head_indices().empty()) {
      network.set_input(0, image, {.w = image.w, .h = image.h});
      network.forward();
      network.read_output();
    } else {
      detect(network, image, {});
    }
  });
}

BenchmarkResult benchmark_training(const Graph& graph, std::span<const float> parameters,
                                   std::unique_ptr<Backend> backend, int batch_size, double duration_seconds) {
  SyntheticTrainer trainer(graph, parameters, std::move(backend), batch_size);
  return run_benchmark(trainer.get_network(), batch_size, duration_seconds,
                       [&] { trainer.run_step(/*learning_rate=*/0); });
}

double count_layer_flops(const Layer& layer) {
  const Conv* conv = layer.as<Conv>();
  return conv ? 2. * static_cast<double>(conv->offsets.weight_count) * layer.shape.h * layer.shape.w : 0;
}

}  // namespace nightjar
