#pragma once

#include "base/format.hpp"

namespace nightjar {

/// Returns "1 image" or "2 images". The default `plural` is `singular` with an "s", or "es" after an "s" or "x".
template <class Integer>
std::string format_count(Integer count, std::string_view singular, std::string_view plural = {}) {
  if (count == 1) return format_text("1 {}", singular);
  if (!plural.empty()) return format_text("{} {}", count, plural);
  return format_text("{} {}{}", count, singular, singular.ends_with('s') || singular.ends_with('x') ? "es" : "s");
}

}  // namespace nightjar
