#pragma once

namespace nightjar {

/// One class of a classifier's label. An image's weights sum to 1; it has several only if it is a mix of images.
struct ClassTarget {
  int class_id = 0;
  float weight = 1;
};

}  // namespace nightjar
