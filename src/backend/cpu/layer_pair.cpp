// Two fused layers, which alternate on bands of rows. Each thread keeps only one band of the tensor between them, so
// that tensor stays in its core's cache. Within a band, each layer runs its usual kernel on that thread alone.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/layer_pair.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// In output rows of the second layer. It is a multiple of every Winograd tile size.
constexpr int band_height = 4;

void run_conv_rows(CpuContext& context, const FusedStage& stage, const ConvProblem& band, Index first_pixel) {
  stage.algorithm.run(context, band, stage.packed_weights, stage.epilogue.offset_by(first_pixel, 0));
}

}  // namespace

bool should_fuse_pair(const LayerPairGeometry& pair, int thread_count) {
  constexpr Index min_intermediate_floats = 1 << 19;  // a smaller tensor is mostly in the cache anyway
  constexpr Index max_kernel_count = 2048;            // each band loads the weights again
  constexpr int min_bands_per_thread = 12;            // for load balancing
  const auto has_small_weights = [](const ConvGeometry& conv, Index channel_count, Index filter_count) {
    // The window of each output row must include an input row.
    return conv.groups == 1 && conv.window.pad_begin < conv.window.size &&
           channel_count * filter_count <= max_kernel_count;
  };
  const int channel_count = pair.intermediate.c;
  const Window& window = pair.second.window;
  if (window.stride != 2 || !has_small_weights(pair.first, pair.input_channels, channel_count) ||
      pair.intermediate.get_element_count() < min_intermediate_floats ||
      pair.intermediate.h / window.stride < band_height * min_bands_per_thread * thread_count)
    return false;
  if (pair.is_second_pooling) return window.size == 2 && window.pad_begin == 0;
  // Overlapping bands would shift the Winograd tiles of the first layer, and the rounding would depend on scheduling.
  return pair.input_channels < min_winograd_channels &&
         has_small_weights(pair.second, channel_count, pair.output_channels);
}

void run_layer_pair(CpuContext& context, const FusedStage& first, const FusedStage& second) {
  const FloatTensor& output = second.conv.output;
  const Window& window = second.conv.get_window();
  const int bands_per_image = ceil_div(output.h, band_height);
  const Index row_floats = Index{first.conv.output.w} * first.conv.output.c;
  const int max_input_rows = (band_height - 1) * window.stride + (window.size - 1) * window.dilation + 1;
  const auto get_output_rows = [&](int band) {
    const int begin = band % bands_per_image * band_height;
    return Range{.begin = begin, .end = std::min(begin + band_height, output.h)};
  };
  context.parallel_for_nested(
      output.n * bands_per_image, max_input_rows * row_floats,
      [&](int band, int previous_band, float* buffer, CpuContext& serial_context) {
        const int batch_index = band / bands_per_image;
        const Range output_rows = get_output_rows(band);
        const Range rows = second.conv.get_input_rows(output_rows);
        // The rows that overlap the previous band are moved, not recomputed.
        Range new_rows = rows;
        if (output_rows.begin > 0 && previous_band == band - 1) {
          const Range previous_rows = second.conv.get_input_rows(get_output_rows(previous_band));
          new_rows.begin = std::max(rows.begin, previous_rows.end);
          std::memmove(buffer, buffer + (rows.begin - previous_rows.begin) * row_floats,
                       (new_rows.begin - rows.begin) * row_floats * sizeof(float));
        }
        ConvProblem first_band = first.conv.slice_rows(batch_index, new_rows);
        first_band.output.data = buffer + (new_rows.begin - rows.begin) * row_floats;
        first_band.output.pixel_stride = first_band.output.c;
        if (new_rows.size() > 0) run_conv_rows(serial_context, first, first_band, 0);
        ConvProblem second_band = second.conv.slice_rows(batch_index, output_rows);
        second_band.input.data = buffer;
        second_band.input.pixel_stride = second_band.input.c;
        if (second.packed_weights) {
          run_conv_rows(serial_context, second, second_band,
                        output.get_pixel_index(batch_index, static_cast<int>(output_rows.begin), 0));
        } else {
          max_pool(serial_context, window, second_band.input, second_band.output);
        }
      });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
