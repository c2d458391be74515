#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// Formats a table of the box count of each class, and the image count, in both datasets.
std::string format_class_counts(const Dataset& training, const Dataset& validation,
                                std::span<const std::string> class_names);

/// Formats the number of images without boxes, or a note if there is none.
std::string format_negative_examples(const Dataset& training);

/// Formats percentiles of the box sizes at the network's input size, and how well its anchors and new ones fit them.
std::string format_box_statistics(std::span<const std::vector<GroundTruth>> targets_by_image, const Graph& graph);

/// Returns the median of sqrt(box area / image area). There must be at least one box.
float compute_median_box_size(std::span<const std::vector<GroundTruth>> targets_by_image);

/// Returns the side of a grid cell of the head with the smallest cells, in input pixels.
float get_finest_stride(const Graph& graph);

/// Warns if the median box is smaller than a cell of the finest head.
void warn_on_small_boxes(std::span<const std::vector<GroundTruth>> targets_by_image, const Graph& graph,
                         const LogCallback& warn);

}  // namespace nightjar
