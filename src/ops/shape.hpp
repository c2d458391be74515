#pragma once

#include "base/portable.hpp"

namespace nightjar {

/// The shape of an activation tensor, without the batch dimension.
struct Shape {
  int c = 0, h = 0, w = 0;

  [[nodiscard]] Index get_element_count() const { return Index{c} * h * w; }
  bool operator==(const Shape&) const = default;
};

}  // namespace nightjar
