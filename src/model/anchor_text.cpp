#include "model/anchor_text.hpp"

#include "base/format.hpp"

namespace nightjar {

std::string format_anchors(std::span<const Anchor> anchors, bool in_grid_cells) {
  std::string text;
  for (const auto [w, h] : anchors)
    text += (text.empty() ? "" : ", ") + (in_grid_cells
                                              ? format_text("{:2.4f},{:2.4f}", w, h)
                                              : format_text("{:3.0f},{:3.0f}", std::max(w, 1.F), std::max(h, 1.F)));
  return text;
}

}  // namespace nightjar
