#pragma once

#include <cstdint>

#include "base/portable.hpp"

namespace nightjar {

/// A counter-based dropout mask: a hash of the seed, the layer index and the element index. No mask is stored, the
/// backward pass is the same op as the forward pass, and every backend drops the same elements.
struct DropoutMask {
  const std::uint32_t* seed = nullptr;  // device memory: {seed of this micro-batch, iteration}
  std::uint32_t layer_index = 0;
  float probability = 0;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE std::uint32_t get_key() const { return hash_bits(*seed + hash_bits(layer_index)); }

  /// Returns a value in [0, 1).
  [[nodiscard]] NIGHTJAR_HOST_DEVICE static float sample_uniform(std::uint32_t key, std::uint32_t element_index) {
    return static_cast<float>(static_cast<std::int32_t>(hash_bits(key + element_index) >> 8)) * 0x1p-24F;
  }

  /// Returns 0 for a dropped element, otherwise 1 / (1 - probability).
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get_multiplier(std::uint32_t key, std::uint32_t element_index) const {
    return static_cast<float>(sample_uniform(key, element_index) >= probability) * (1 / (1 - probability));
  }

 private:
  NIGHTJAR_HOST_DEVICE static std::uint32_t hash_bits(std::uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x7feb352dU;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bU;
    return bits ^ (bits >> 16);
  }
};

}  // namespace nightjar
