#pragma once

// Initial values for the output convolutions of a detector that is trained with the nightjar recipe.

#include "model/weights.hpp"

namespace nightjar {

/// Scales down the random weights of the output convolutions that were not loaded, and sets their biases to the
/// priors, so that each prediction starts near its anchor.
void initialize_heads(const Graph& graph, Weights& weights);

/// Copies rows of the output convolutions from `path`, which has weights of `graph` for `source_class_count` classes:
/// the box and objectness rows, and the row of each class i whose source_class_ids[i] is not -1.
void transfer_heads(const Graph& graph, const Path& path, int source_class_count, std::span<const int> source_class_ids,
                    Weights& weights);

/// Returns the index in `source_names` of each of `names`, or -1. The comparison ignores ASCII case.
std::vector<int> match_class_names(std::span<const std::string> names, std::span<const std::string> source_names);

}  // namespace nightjar
