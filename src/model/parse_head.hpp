#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "model/layers.hpp"
#include "model/section.hpp"

namespace nightjar {

/// The lowercase names of the cfg sections that are detection heads.
std::vector<std::string_view> get_head_section_names();

/// Returns nullopt if `section` is not a detection head.
std::optional<DetectionHead> parse_head(Section& section);

}  // namespace nightjar
