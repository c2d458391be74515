#pragma once

#include "engine/network.hpp"

namespace nightjar {

/// Loads an inference network from its weights file, and from the calibration file if `backend` runs in INT8.
std::unique_ptr<Network> open_network(Graph graph, const Path& weights_path, std::unique_ptr<Backend> backend,
                                      int batch_size, LogCallback log_warning);

}  // namespace nightjar
