#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <utility>

namespace nightjar {

/// Identifies a random stream. Different streams with the same seed are independent.
enum class RandomStream : std::uint8_t {
  weight_init,
  shuffle,
  augmentation,
  dropout,
  input_size,
  learning_rate,
  other
};

/// SplitMix64 generator. Its sequence depends only on (seed, stream, index), so results are independent of execution
/// order and thread. The distributions are implemented here because those of <random> differ between standard
/// libraries.
class Random {
 public:
  explicit Random(std::uint64_t seed, RandomStream stream = RandomStream::other, std::uint64_t index = 0)
      : state_(mix_bits(mix_bits(mix_bits(seed) + std::to_underlying(stream)) + index)) {}

  std::uint64_t next_uint64() { return mix_bits(state_ += 0x9e3779b97f4a7c15); }
  bool sample_bool() { return (next_uint64() & 1) != 0; }
  /// Uniform in [0, count).
  int sample_index(int count) {
    return static_cast<int>((next_uint64() >> 32) * static_cast<std::uint64_t>(count) >> 32);
  }
  float sample_uniform(float low, float high) {
    return low + (high - low) * static_cast<float>(next_uint64() >> 40) * 0x1p-24F;
  }

  /// Uniform in [1, max_scale), replaced by its reciprocal with probability 0.5.
  float sample_scale(float max_scale) {
    const float factor = sample_uniform(1, max_scale);
    return sample_bool() ? factor : 1 / factor;
  }

  /// Standard normal, by the Box-Muller transform.
  float sample_normal() {
    const float radius = std::sqrt(-2 * std::log(1 - sample_uniform(0, 1)));
    return radius * std::cos(sample_uniform(0, 2 * std::numbers::pi_v<float>));
  }

  template <class T>
  void shuffle(std::span<T> items) {
    for (int i = static_cast<int>(items.size()) - 1; i > 0; --i) std::swap(items[i], items[sample_index(i + 1)]);
  }

 private:
  static constexpr std::uint64_t mix_bits(std::uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  std::uint64_t state_;
};

}  // namespace nightjar
