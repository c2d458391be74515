#pragma once

#include <string>
#include <vector>

namespace nightjar {

/// Returns the class names of the published COCO models.
std::vector<std::string> get_coco_names();

}  // namespace nightjar
