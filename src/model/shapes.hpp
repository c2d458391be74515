#pragma once

#include "model/graph.hpp"

namespace nightjar {

constexpr int max_spatial_size = 1 << 15;
constexpr int max_channel_count = 1 << 20;

/// A shape error that a different network width and height might fix.
struct SizeMismatch : Error {
  using Error::Error;
};

/// The output shape of `layer`. Throws an Error with the layer's cfg line if its inputs in `graph` are incompatible.
Shape infer_shape(const Graph& graph, const Layer& layer);

}  // namespace nightjar
