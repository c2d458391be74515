#pragma once

#include <optional>
#include <set>
#include <vector>

#include "model/graph.hpp"
#include "ops/quantization.hpp"

namespace nightjar {

/// What INT8 inference needs in addition to the weights. It refers to layers by the indices of their cfg sections.
struct Calibration {
  /// The range of the network's input, and then that of each section's output.
  std::vector<ValueRange> ranges;
  /// The convolutions that stay in floating point, because INT8 would cost too much accuracy.
  std::set<int> float_sections;

  /// A calibration with the same range for every tensor, which serves only for timing.
  static Calibration make_uniform(const Graph& graph);

  /// `layer` may be network_input. Returns nullopt for a layer whose output is internal to its section.
  [[nodiscard]] std::optional<ValueRange> find_output_range(const Graph& graph, int layer) const;
  /// `layer` must be a convolution for which is_int8_conv() is true.
  [[nodiscard]] ValueRange get_input_range(const Graph& graph, int layer) const;
  /// Whether `layer` is a convolution that runs in INT8.
  [[nodiscard]] bool is_int8_conv(const Graph& graph, int layer) const;
};

/// The layers that have an entry in Calibration::ranges, in its order.
std::vector<int> list_calibrated_layers(const Graph& graph);

}  // namespace nightjar
