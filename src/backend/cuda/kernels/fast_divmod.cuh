#pragma once

#include <cstdint>

#include "backend/cuda/kernels/ptx.cuh"
#include "base/portable.hpp"

namespace nightjar::cuda {

/// Divides values in [0, 2^31) with a multiplication and a shift, since GPUs have no integer division instruction.
class FastDivmod {
 public:
  explicit FastDivmod(int divisor = 1) : divisor_(max(divisor, 1)) {
    while ((std::int64_t{1} << shift_) < divisor_) ++shift_;
    multiplier_ = static_cast<unsigned>((((std::uint64_t{1} << shift_) - divisor_) << 32) / divisor_ + 1);
  }

  /// Returns the remainder and leaves the quotient in `value`.
  NIGHTJAR_DEVICE int divmod(int& value) const {
    const auto dividend = static_cast<unsigned>(value);
    value = static_cast<int>((ptx::multiply_high(dividend, multiplier_) + dividend) >> shift_);
    return static_cast<int>(dividend) - value * divisor_;
  }

 private:
  int divisor_, shift_ = 0;
  unsigned multiplier_;
};

struct PixelCoord {
  int batch_index, y, x;
};

/// Converts a linear pixel index to (batch_index, y, x).
struct PixelIndexer {
  FastDivmod width_divmod, height_divmod;

  PixelIndexer() = default;
  PixelIndexer(int h, int w) : width_divmod(w), height_divmod(h) {}

  NIGHTJAR_DEVICE PixelCoord operator()(int pixel) const {
    const int x = width_divmod.divmod(pixel);
    const int y = height_divmod.divmod(pixel);
    return {.batch_index = pixel, .y = y, .x = x};
  }
};

}  // namespace nightjar::cuda
