#pragma once

// Headers that include this one directly are also compiled as device code, so they must be C++20 that g++ 12 accepts.

#include <cstddef>

#ifdef __CUDACC__
#define NIGHTJAR_HOST_DEVICE __host__ __device__ inline
#else
#define NIGHTJAR_HOST_DEVICE inline
#endif

namespace nightjar {

/// Type of element counts and offsets, which can overflow int.
using Index = std::ptrdiff_t;

template <class T>
NIGHTJAR_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
NIGHTJAR_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Replacements for std::min, std::max and std::clamp, which device code cannot call. A NaN in `value` propagates.
template <class T>
NIGHTJAR_HOST_DEVICE constexpr T min(T value, T limit) {
  return limit < value ? limit : value;
}

template <class T>
NIGHTJAR_HOST_DEVICE constexpr T max(T value, T limit) {
  return value < limit ? limit : value;
}

template <class T>
NIGHTJAR_HOST_DEVICE constexpr T clamp(T value, T low, T high) {
  return min(max(value, low), high);
}

}  // namespace nightjar
