#pragma once

// Descriptors (CUtensorMap) for sm_90's Tensor Memory Accelerator (TMA). One TMA instruction loads and swizzles an
// operand tile, and zero-fills out-of-bounds elements. nvcc compiles this header, so it is C++20.

#include <cuda.h>

#include "backend/cuda/kernels/kernels.hpp"

namespace nightjar::cuda {

/// The smallest input offset of any kernel position along one axis. TMA's im2col offsets are unsigned, so a phase with
/// a negative `dilation` measures them from this one.
NIGHTJAR_HOST_DEVICE int get_min_kernel_offset(int kernel_size, int dilation) {
  return min((kernel_size - 1) * dilation, 0);
}

/// Whether make_im2col_descriptor() can describe `phase`.
bool supports_tma(const Tensor& input, const ConvPhase& phase);

/// Each load is 64 channels at one kernel position, for `pixel_count` consecutive output positions of `phase`.
CUtensorMap make_im2col_descriptor(LaunchContext& context, const Tensor& input, const ConvPhase& phase,
                                   int pixel_count);
/// Each load is 64 K values of `tile_n` filters, in permute_column() order. Its coordinates are (k, 0, filter / 32).
CUtensorMap make_weight_descriptor(LaunchContext& context, const PackedWeights& weights, int tile_n);
/// Each load is 64 channels of 64 pixels. Its coordinates are (channel, pixel, 0).
CUtensorMap make_activation_descriptor(LaunchContext& context, const Tensor& tensor);

}  // namespace nightjar::cuda
