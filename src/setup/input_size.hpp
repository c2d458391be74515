#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/box.hpp"
#include "zoo/networks.hpp"

namespace nightjar {

/// The dataset's properties that determine the input size.
struct DatasetScale {
  float aspect_ratio = 1;  // the median width / height of the images
  float box_size = 0;      // the median of sqrt(box area / image area)
};

struct InputSizeChoice {
  const StandardNetwork* network = nullptr;
  int w = 0, h = 0;
  std::string explanation;
};

/// Selects an input size with the images' aspect ratio, at which the median box spans at least one cell of the finest
/// head. It has at least the area of the network's published size. The first of `networks` that needs no more than
/// twice that area is selected, or else the last.
InputSizeChoice choose_input_size(std::span<const StandardNetwork* const> networks, DatasetScale scale);

}  // namespace nightjar
