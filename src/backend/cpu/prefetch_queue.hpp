#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/block_sizes.hpp"
#include "ops/tensor.hpp"

namespace nightjar::cpu {

/// The addresses of cache lines that a GEMM prefetches in its K loop. The multiplications hide their latency there,
/// while a burst of prefetches between GEMMs would stall on the core's miss buffers.
class PrefetchQueue {
 public:
  struct Cursor {
    const float* const* addresses = nullptr;
    Index step = 0;  // 0 repeats one address

    const float* get_next_address() { return *std::exchange(addresses, addresses + step); }
  };

  void clear() { begin_ = end_ = 0; }

  /// Adds the Height x Width pixels of `tensor` from `first_pixel` on, unless they exceed the capacity. The pixels need
  /// not be within the tensor.
  template <int Height, int Width>
  void push_pixels(const FloatTensor& tensor, Index first_pixel) {
    if (end_ + Height * Width * ceil_div(tensor.c, cache_line_floats) > capacity) return;
    const Index pixel_stride = tensor.pixel_stride;
    const Index row_stride = tensor.w * pixel_stride;
    const float* row = tensor.at(first_pixel);
    for (int y = 0; y < Height; ++y, row += row_stride)
      for (int c = 0; c < tensor.c; c += cache_line_floats)
        for (int x = 0; x < Width; ++x) addresses_[end_++] = row + x * pixel_stride + c;
  }

  /// Removes `count` addresses. If fewer remain, the last one is repeated. At least one must have been added.
  Cursor pop(int count) {
    if (begin_ >= end_ || count > max_pop_count) return {.addresses = &addresses_[end_ - 1]};
    for (int i = end_; i < begin_ + count; ++i) addresses_[i] = addresses_[i - 1];
    return {.addresses = &addresses_[std::exchange(begin_, begin_ + count)], .step = 1};
  }

 private:
  /// 256 KiB of cache lines, half of the smallest L2 cache.
  static constexpr int capacity = 4096;
  static constexpr int max_pop_count = 1024;

  int begin_ = 0, end_ = 0;
  std::array<const float*, capacity + max_pop_count> addresses_;
};

}  // namespace nightjar::cpu
