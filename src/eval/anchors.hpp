#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/box.hpp"
#include "ops/ops.hpp"

namespace nightjar {

/// Returns the size of every ground-truth box, in pixels of a w x h network input.
std::vector<Anchor> get_box_sizes(std::span<const std::vector<GroundTruth>> targets_by_image, int w, int h);

/// Runs k-means with the distance 1 - IoU. The anchors are sorted by ascending area.
std::vector<Anchor> fit_anchors(std::span<const Anchor> box_sizes, int anchor_count, std::uint64_t seed);

/// Formats the mean IoU of each box with its best anchor, and the percentage of boxes where that IoU exceeds 0.5.
std::string format_anchor_fit(std::span<const Anchor> box_sizes, std::span<const Anchor> anchors);

}  // namespace nightjar
