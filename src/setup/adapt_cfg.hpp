#pragma once

#include <optional>
#include <span>
#include <string>

namespace nightjar {

struct CfgChanges {
  int class_count = 0;
  // For the rest, 0 keeps what the cfg has.
  int input_w = 0, input_h = 0;
  int iteration_count = 0;            // `steps` are scaled with it, and `burn_in` is limited to a tenth of it
  int max_box_count = 0;              // of a training image; the heads' `max` is raised to it
  bool allow_neighbor_cells = false;  // sets scale_x_y=2, with which a cell can predict centers in its neighbors
  std::optional<bool> use_tiles;
};

/// Returns the text of a detector's cfg with `changes` applied, and all other lines as they were.
std::string adapt_cfg(std::span<const std::string> lines, const std::string& file_name, const CfgChanges& changes);

}  // namespace nightjar
