#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nightjar {

/// An image that is in several splits belongs to the greatest, so that no validation image is trained on.
enum class Split : std::uint8_t { unassigned, test, train, valid };

/// A file or directory name, divided into a token such as train or val, and the rest.
struct SplitName {
  Split split = Split::unassigned;
  std::string other_tokens;  // without numbers, and without generic words such as "images"
};

/// Digits and case changes separate tokens, so val2017 and TrainImages have a split.
SplitName parse_split_name(std::string_view name);

}  // namespace nightjar
