// The packed weights of a Winograd convolution, and their transform. Included once per Highway target.

#if defined(NIGHTJAR_CPU_WINOGRAD_WEIGHTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_WINOGRAD_WEIGHTS_INL
#undef NIGHTJAR_CPU_WINOGRAD_WEIGHTS_INL
#else
#define NIGHTJAR_CPU_WINOGRAD_WEIGHTS_INL
#endif

#include "backend/cpu/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

/// The storage format of one convolution's weights for a Winograd variant.
template <class Variant>
struct WinogradWeightLayout {
  /// There is one matrix of transformed weights for each element of a filter tile.
  static constexpr int filter_tile_size = Variant::filter_tile_size, matrix_count = filter_tile_size * filter_tile_size;
  static constexpr Index max_pretransformed_floats = 700'000;

  PackedMatrixLayout matrix;  // of the B operand of one tile position
  /// Transformed weights are up to 4x larger. FP32 weights that would not fit in the cache are stored untransformed,
  /// and transformed on the fly, one chunk of channels at a time.
  bool is_pretransformed;

  explicit WinogradWeightLayout(const ConvProblem& conv)
      : matrix(conv.input.c, conv.output.c, conv.allow_int16 && is_int16_profitable(conv.input.c, conv.output.c)),
        is_pretransformed(matrix.is_int16 || matrix_count * matrix.get_total_floats() <= max_pretransformed_floats) {}

  static Index get_packed_floats(const ConvProblem& conv) {
    const WinogradWeightLayout layout(conv);
    return (layout.is_pretransformed ? matrix_count : winograd_kernel_area) * layout.matrix.get_total_floats();
  }

  /// Transforms `channel_count` channels of one untransformed panel, for one row of the filter tile. Each of its
  /// matrices [channel, column] is `plane_stride` floats after the previous one.
  static void transform_filters(int row, const float* raw_weights, int channel_count, Index width, float* dst,
                                Index plane_stride) {
    dispatch_count<filter_tile_size>(row + 1, [&](auto row_number) {
      transform_filter_row<row_number - 1>(raw_weights, channel_count * width, dst, plane_stride);
    });
  }

  /// Writes [panel, matrix, channel, column] if is_pretransformed, otherwise
  /// [panel, channel, vector, kernel_index, lane].
  static void pack_weights(CpuContext& context, const ConvProblem& conv, const WeightView& weights,
                           float* packed_weights) {
    const WinogradWeightLayout weight_layout(conv);
    const PackedMatrixLayout& matrix = weight_layout.matrix;
    const Index width = matrix.panels.width;
    const Index raw_panel_floats = Index{winograd_kernel_area} * conv.input.c * width;
    const Index plane_stride = get_plane_stride(conv.input.c * width);
    const Index scratch_floats =
        weight_layout.is_pretransformed ? raw_panel_floats + filter_tile_size * plane_stride : 0;
    context.parallel_for(matrix.panels.count, scratch_floats, [&](int panel, float* raw_weights) {
      pack_weight_panel(conv, weights, 0, panel,
                        weight_layout.is_pretransformed ? raw_weights : packed_weights + panel * raw_panel_floats,
                        {.channel = winograd_kernel_area * width,
                         .kernel_index = lane_count,
                         .vector = winograd_kernel_area * lane_count});
      if (!weight_layout.is_pretransformed) return;
      for (int matrix_index = 0; matrix_index < matrix_count; ++matrix_index) {
        if (matrix_index % filter_tile_size == 0)
          transform_filters(matrix_index / filter_tile_size, raw_weights, conv.input.c, width,
                            raw_weights + raw_panel_floats, plane_stride);
        const float* src = raw_weights + raw_panel_floats + matrix_index % filter_tile_size * plane_stride;
        float* dst = packed_weights + (Index{panel} * matrix_count + matrix_index) * matrix.get_panel_floats();
        if (matrix.is_int16) {
          quantize_columns_int16(src, width, conv.input.c, matrix.panels.width, dst, width);
        } else {
          std::copy_n(src, matrix.get_panel_floats(), dst);
        }
      }
    });
  }

 private:
  /// Transforms [vector, kernel_index, lane] to [position, vector, lane], for row `Row` of the filter tile.
  template <int Row>
  [[gnu::noinline, gnu::flatten]] static void transform_filter_row(const float* src, Index plane_floats, float* dst,
                                                                   Index plane_stride) {
    for (const float* dst_end = dst + plane_floats; dst != dst_end;
         dst = prevent_optimization(dst + lane_count), src += winograd_kernel_area * lane_count)
      transform_2d<3, filter_tile_size, Variant::transform_filter>(
          [&](int y, int x) { return load(src + (y * 3 + x) * lane_count); },
          [&](int y, int x, Vec value) {
            if (y == Row) store(value, dst + x * plane_stride);
          });
  }
};

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
