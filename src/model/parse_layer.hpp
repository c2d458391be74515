#pragma once

#include "model/graph.hpp"

namespace nightjar {

void validate_layer_type(const Section& section);

/// Appends the layers of `section` to `graph`. The section must have passed validate_layer_type().
void parse_layer(Section& section, Graph& graph);

}  // namespace nightjar
