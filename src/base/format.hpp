#pragma once

#include <format>
#include <string>
#include <string_view>

namespace nightjar {

/// std::vformat(), compiled once.
std::string vformat_text(std::string_view format, std::format_args args);

/// std::format(). A direct call of that compiles its implementation, which takes seconds, in every translation unit.
template <class... Args>
std::string format_text(std::format_string<Args...> format, Args&&... args) {
  return vformat_text(format.get(), std::make_format_args(args...));
}

}  // namespace nightjar
