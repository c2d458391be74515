#include "data/coco_names.hpp"

#include <ranges>

#include "base/text.hpp"

extern "C" const char nightjar_coco_names[];

namespace nightjar {

std::vector<std::string> get_coco_names() {
  return {std::from_range,
          split(nightjar_coco_names, "\n") | std::views::transform([](auto name) { return std::string(name); })};
}

}  // namespace nightjar
