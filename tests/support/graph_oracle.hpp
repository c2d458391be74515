#pragma once

#include <string>
#include <vector>

#include "engine/training_network.hpp"

namespace nightjar::test {

/// A small random cfg for parse_inline_cfg(), with convolution, max pool, route, shortcut, upsample and dropout layers.
/// If `differentiable`, it has no max pool, ReLU or leaky ReLU.
std::string make_random_cfg(std::uint64_t seed, bool differentiable);

/// Computes the output for one image, layer by layer in CHW layout, with no fusion, aliasing or memory planning.
std::vector<float> run_reference_forward(const Graph& graph, std::span<const float> parameters,
                                         std::span<const float> input);

/// A TrainingNetwork with batch size 2, whose inputs and grad_output are fixed pseudorandom values.
class GradientHarness {
 public:
  GradientHarness(const Graph& graph, std::unique_ptr<Backend> backend);

  /// Returns dot(output, grad_output), the scalar whose gradient the backward pass computes.
  double compute_objective(std::span<const float> parameters);
  std::vector<float> compute_gradient(std::span<const float> parameters);
  TrainingNetwork& get_network() { return network_; }

 private:
  TrainingNetwork network_;
  std::vector<float> grad_output_;
};

/// Compares the analytic gradient with central differences along a pseudorandom direction, separately for the biases,
/// scales and weights of each layer. Returns the largest error, relative to the norm of that array's gradient.
double compute_gradcheck_error(const Graph& graph, std::unique_ptr<Backend> backend);

}  // namespace nightjar::test
