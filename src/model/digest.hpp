#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace nightjar {

/// Continues `digest` over `values`. It is stored in files, so it must not change. It is not cryptographic.
inline std::uint64_t update_digest(std::uint64_t digest, std::span<const float> values) {
  for (const float value : values)
    digest = std::rotl(digest ^ std::bit_cast<std::uint32_t>(value), 23) * 0x9e3779b97f4a7c15;
  return digest;
}

inline std::uint64_t compute_digest(std::span<const float> values) { return update_digest(values.size(), values); }

}  // namespace nightjar
