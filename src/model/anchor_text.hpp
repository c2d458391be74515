#pragma once

#include <span>
#include <string>

#include "ops/ops.hpp"

namespace nightjar {

/// Formats the value of a cfg's `anchors` key: integer pixels, or four decimals if `in_grid_cells`.
std::string format_anchors(std::span<const Anchor> anchors, bool in_grid_cells = false);

}  // namespace nightjar
