#pragma once

#include "data/augment.hpp"
#include "data/dataset.hpp"
#include "image/image.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// Draws a training sample with its targets. If `class_names` is empty, the labels are class indices.
Image draw_sample(const Sample& sample, std::span<const std::string> class_names);

/// Draws a 4x4 grid of augmented training samples with their ground-truth boxes.
Image draw_sample_grid(const Dataset& dataset, const Graph& graph, std::span<const std::string> class_names,
                       int thread_count, const LogCallback& warn);

}  // namespace nightjar
