#pragma once

#include "model/graph.hpp"

namespace nightjar {

/// Throws an Error if the cfg cannot be trained, and warns about settings that will not have the expected effect.
void validate_training_config(const Graph& graph, const LogCallback& warn);

}  // namespace nightjar
