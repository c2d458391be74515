#pragma once

// The spelling of flags, and the flags that AlexeyAB/darknet and hank-ai/darknet read.

#include <cstdint>
#include <string>
#include <string_view>

namespace nightjar::cli {

/// A negative number is not a flag.
bool is_flag(std::string_view arg);

/// Returns a key that is equal for all spellings of a flag: -dont_show, --dont-show, -DontShow=1 and the alias -noshow.
std::string get_flag_key(std::string_view flag);

enum class DarknetFlagKind : std::uint8_t {
  unknown,
  value_flag,
  switch_flag,
  implied_switch,  // a command without this switch already does what it requests
};

DarknetFlagKind classify_darknet_flag(std::string_view flag);

}  // namespace nightjar::cli
