#pragma once

// Implicit GEMM computes im2col addresses on the fly and never stores the matrix. Each output pixel has one input patch
// [kernel_h, kernel_w, padded channels], so an aligned 16-byte vector of a patch always lies within one input pixel.

#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/kernels.hpp"

namespace nightjar::cuda {

/// An element of a patch.
struct PatchCoord {
  int channel;             // within its group
  int kernel_index;        // in the full kernel
  int dy, dx;              // input offset from the window origin
  int remaining_channels;  // from `channel` to the end of its group; 0 past the end of the patch
};

/// Converts a phase's pixel and patch indices to coordinates.
struct Im2colIndexer {
  /// A y coordinate that is out of bounds for every kernel offset.
  static constexpr int invalid_y = -(1 << 30);

  ConvPhase phase;
  PixelIndexer pixel_indexer;
  FastDivmod channel_divmod, kernel_w_divmod;
  int channel_count = 0, pixel_count = 0, patch_size = 0;

  Im2colIndexer() = default;
  Im2colIndexer(const ConvOperands& conv, const ConvPhase& conv_phase)
      : phase(conv_phase),
        pixel_indexer(conv_phase.h, conv_phase.w),
        channel_divmod(conv.weights.get_padded_channel_count()),
        kernel_w_divmod(conv_phase.kernel_w),
        channel_count(conv.weights.channel_count),
        pixel_count(conv.output.n * conv_phase.h * conv_phase.w),
        patch_size(conv.weights.get_padded_channel_count() * conv_phase.get_kernel_area()) {}

  [[nodiscard]] NIGHTJAR_DEVICE PatchCoord get_patch_coord(int patch_index) const {
    int kernel_y = patch_index;
    const int channel = channel_divmod.divmod(kernel_y);
    const int kernel_x = kernel_w_divmod.divmod(kernel_y);
    return {.channel = channel,
            .kernel_index = phase.get_kernel_index(kernel_y, kernel_x),
            .dy = kernel_y * phase.dilation,
            .dx = kernel_x * phase.dilation,
            .remaining_channels = patch_index < patch_size ? max(channel_count - channel, 0) : 0};
  }

  /// The input coordinate of kernel position (0, 0) for `pixel`. Its y is invalid_y if `pixel` >= pixel_count.
  [[nodiscard]] NIGHTJAR_DEVICE PixelCoord get_window_origin(int pixel) const {
    const PixelCoord coord = pixel_indexer(pixel);
    return {.batch_index = coord.batch_index,
            .y = pixel < pixel_count ? coord.y * phase.input_stride + phase.input_offset_y : invalid_y,
            .x = coord.x * phase.input_stride + phase.input_offset_x};
  }

  [[nodiscard]] NIGHTJAR_DEVICE int get_output_pixel(int pixel, const Tensor& output) const {
    if (phase.output_stride == 1) return pixel;
    const PixelCoord coord = pixel_indexer(pixel);
    return (coord.batch_index * output.h + coord.y * phase.output_stride + phase.output_offset_y) * output.w +
           coord.x * phase.output_stride + phase.output_offset_x;
  }
};

/// Tensor::contains() in two comparisons.
NIGHTJAR_DEVICE bool is_in_bounds(const Tensor& tensor, int y, int x) {
  return static_cast<unsigned>(y) < static_cast<unsigned>(tensor.h) &&
         static_cast<unsigned>(x) < static_cast<unsigned>(tensor.w);
}

}  // namespace nightjar::cuda
