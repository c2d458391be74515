// GEMM-based dgrad (for strides above 1) and wgrad. Stride-1 dgrad runs as a forward convolution instead.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_conv_backward.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// Output pixels per GEMM. One panel of their grad_output fits in the L1 cache.
constexpr int block_pixels = 96;

/// Writes [group, panel, filter, column], where the columns are the im2col indices [kernel_index, channel].
void pack_dgrad_weights(CpuContext& context, const ConvProblem& conv, const PackedMatrixLayout& layout,
                        const float* weights, float* packed_weights) {
  const PanelLayout& panels = layout.panels;
  const int channel_count = conv.get_channels_per_group();
  const int kernel_area = conv.get_window().get_kernel_area();
  pack_matrices(context, layout, conv.geometry.groups, packed_weights, [&](int group, int panel, float* dst) {
    std::array<int, Index{max_panel_vectors} * lane_count> weight_offsets{};
    for (int column = 0, im2col_index = panel * panels.width; column < panels.get_valid_columns(panel);
         ++column, ++im2col_index)
      weight_offsets[column] = im2col_index % channel_count * kernel_area + im2col_index / channel_count;
    for (Index filter = 0; filter < layout.k; ++filter) {
      const float* src = weights + (Index{group} * layout.k + filter) * conv.get_gemm_k();
      for (int column = 0; column < panels.width; ++column) *dst++ = src[weight_offsets[column]];
    }
  });
}

/// The transpose of im2col(): adds `im2col_rows` [pixel, kernel_index, channel] to `grad_input`, within `input_rows`.
void col2im(const ConvProblem& conv, const FloatTensor& grad_input, int batch_index, Range input_rows, Range pixels,
            const float* im2col_rows, Index im2col_stride) {
  const Window window = conv.get_window();
  for (Index pixel = pixels.begin; pixel < pixels.end; ++pixel, im2col_rows += im2col_stride) {
    const int y = static_cast<int>(pixel / conv.output.w % conv.output.h);
    const int x = static_cast<int>(pixel % conv.output.w);
    for (int ky = 0; ky < window.size; ++ky) {
      const int input_y = window.get_input_index(y, ky);
      if (input_y < input_rows.begin || input_y >= input_rows.end) continue;
      for (int kx = 0; kx < window.size; ++kx) {
        if (!grad_input.contains(input_y, window.get_input_index(x, kx))) continue;
        const float* src = im2col_rows + Index{ky * window.size + kx} * grad_input.c;
        float* dst = grad_input.at(batch_index, input_y, window.get_input_index(x, kx));
        for (int c = 0; c < grad_input.c; c += lane_count)
          store(load(dst + c, grad_input.c - c) + load(src + c), dst + c, grad_input.c - c);
      }
    }
  }
}

/// The wgrad GEMM of one block of pixels, im2col(input)^T * grad_output, with M = kernel area x channels, N = filters
/// and K = pixels.
class WgradBlockGemm {
 public:
  explicit WgradBlockGemm(const ConvProblem& conv)
      : conv_(conv),
        panels_(conv.get_filters_per_group()),
        im2col_stride_(PackedMatrixLayout::pad_stride(round_up(conv.get_gemm_k(), lane_count))),
        // Both operands are quantized, so the effective column count is M * N / (M + N).
        use_int16_(conv.allow_int16 &&
                   is_int16_profitable(int16_block_pixels, conv.get_gemm_k() * panels_.column_count /
                                                               (conv.get_gemm_k() + panels_.column_count))) {}

  [[nodiscard]] int get_block_pixels() const { return use_int16_ ? int16_block_pixels : block_pixels; }
  /// Scratch holds one packed panel of B, then the im2col rows, then their INT16 form.
  [[nodiscard]] Index get_scratch_floats() const {
    return Index{get_block_pixels() + 2} * (panels_.width + 2 * im2col_stride_);
  }

  /// Adds to `partial` [panel, kernel_index, channel, filter in the panel], or overwrites it if `is_first_block`.
  void accumulate(int group, Range pixels, Range panel_range, float* partial, bool is_first_block,
                  float* scratch) const {
    const int m = conv_.get_gemm_k();
    const Index width = panels_.width;
    float* im2col_buffer = scratch + (get_block_pixels() + 1) * width;
    GemmArgs args{.a = conv_.is_pointwise() ? conv_.input.at(pixels.begin) + Index{group} * m : im2col_buffer,
                  .a_stride_m = 1,
                  .a_stride_k = conv_.is_pointwise() ? conv_.input.pixel_stride : im2col_stride_,
                  .ldc = width,
                  .m = m,
                  .k = use_int16_ ? ceil_div(pixels.size(), 2) : pixels.size(),
                  .is_int16 = use_int16_};
    if (!conv_.is_pointwise()) im2col(conv_, group, pixels, im2col_buffer, im2col_stride_);
    if (use_int16_) {
      float* int16_a = im2col_buffer + (get_block_pixels() + 1) * im2col_stride_;
      quantize_columns_int16(args.a, args.a_stride_k, pixels.size(), m, int16_a, im2col_stride_);
      args.a = int16_a;
      args.a_stride_k = im2col_stride_;
    }
    // Copying a strided panel of grad_output is worthwhile only if enough rows of A reuse it.
    const bool should_pack_b = use_int16_ || (conv_.output.pixel_stride > width && m >= 32);
    for (int panel = static_cast<int>(panel_range.begin); panel < panel_range.end; ++panel) {
      const float* grad_output = conv_.output.at(pixels.begin) + Index{group} * panels_.column_count + panel * width;
      args.n = round_up(panels_.get_valid_columns(panel), lane_count);
      if (use_int16_) {
        quantize_columns_int16(grad_output, conv_.output.pixel_stride, pixels.size(), args.n, scratch, width);
      } else if (should_pack_b) {
        for (Index p = 0; p < pixels.size(); ++p)
          for (int c = 0; c < args.n; c += lane_count)
            store(load(grad_output + p * conv_.output.pixel_stride + c), scratch + p * width + c);
      }
      args.b = should_pack_b ? scratch : grad_output;
      args.ldb = should_pack_b ? width : conv_.output.pixel_stride;
      args.c = partial + panel * width * m;
      args.epilogue = {.residual = is_first_block ? nullptr : args.c, .residual_stride = width};
      gemm(args);
    }
  }

 private:
  static constexpr int int16_block_pixels = 2 * block_pixels;

  ConvProblem conv_;
  PanelLayout panels_;
  Index im2col_stride_;
  bool use_int16_;
};

}  // namespace

// Each task computes a range of grad_input rows of one image and group. It multiplies the grad_output rows whose
// windows overlap that range by the weights (M = pixels, N = kernel area x channels, K = filters), then applies col2im.
void gemm_conv_dgrad(CpuContext& context, const ConvProblem& conv, const float* weights, WriteMode write_mode) {
  const Window window = conv.get_window();
  const int group_count = conv.geometry.groups;
  const int filter_count = conv.get_filters_per_group();
  const PackedMatrixLayout layout(filter_count, conv.get_gemm_k(),
                                  conv.allow_int16 && is_int16_profitable(filter_count, conv.get_gemm_k()));
  const PanelLayout& panels = layout.panels;
  float* packed_weights = context.get_workspace(group_count * layout.get_total_floats());
  pack_dgrad_weights(context, conv, layout, weights, packed_weights);

  // About two tasks per thread, but about 8 rows or more per tile, because adjacent tiles repeat the GEMM of their
  // halo.
  const int tiles_per_image =
      std::clamp(ceil_div(2 * context.get_thread_count(), conv.input.n * group_count), 1, ceil_div(conv.input.h, 8));
  const Index im2col_stride = panels.get_padded_columns() + cache_line_floats;
  context.parallel_for(
      conv.input.n * tiles_per_image * group_count, block_pixels * (im2col_stride + layout.get_int16_row_stride()),
      [&](int task, float* im2col_buffer) {
        const int group = task % group_count;
        const int batch_index = task / group_count / tiles_per_image;
        const Range input_rows =
            Range::get_partition(conv.input.h, tiles_per_image, task / group_count % tiles_per_image);
        const FloatTensor grad_input =
            conv.input.slice_channels(group * conv.get_channels_per_group(), conv.get_channels_per_group());
        Index zeroed_end = write_mode == WriteMode::overwrite ? input_rows.begin : input_rows.end;
        // Each row is zeroed just before its first use, so that it is still in the cache.
        const auto zero_rows_until = [&](Index row_end) {
          for (; zeroed_end < std::min(row_end, input_rows.end); ++zeroed_end)
            for (int x = 0; x < grad_input.w; ++x)
              for (int c = 0; c < grad_input.c; c += lane_count)
                store(zeros(), grad_input.at(batch_index, static_cast<int>(zeroed_end), x) + c, grad_input.c - c);
        };

        int first_output_row = 0;
        while (first_output_row < conv.output.h &&
               window.get_input_index(first_output_row, window.size - 1) < input_rows.begin)
          ++first_output_row;
        int end_output_row = first_output_row;
        while (end_output_row < conv.output.h && window.get_input_index(end_output_row, 0) < input_rows.end)
          ++end_output_row;
        const Index first_pixel = conv.output.get_pixel_index(batch_index, first_output_row, 0);
        const Index pixel_count = Index{end_output_row - first_output_row} * conv.output.w;
        const int block_count = static_cast<int>(ceil_div<Index>(pixel_count, block_pixels));
        for (int block = 0; block < block_count; ++block) {
          const Range block_range = Range::get_partition(pixel_count, block_count, block);
          const Range pixels{.begin = first_pixel + block_range.begin, .end = first_pixel + block_range.end};
          gemm_packed({.a = conv.output.at(pixels.begin) + Index{group} * filter_count,
                       .a_stride_m = conv.output.pixel_stride,
                       .c = im2col_buffer,
                       .ldc = im2col_stride,
                       .m = pixels.size()},
                      layout, packed_weights + group * layout.get_total_floats(), {.end = panels.count},
                      im2col_buffer + block_pixels * im2col_stride);
          zero_rows_until(
              window.get_input_index(first_output_row + static_cast<int>((block_range.end - 1) / conv.output.w),
                                     window.size - 1) +
              1);
          col2im(conv, grad_input, batch_index, input_rows, pixels, im2col_buffer, im2col_stride);
        }
        zero_rows_until(input_rows.end);
      });
}

// Split-K over pixels. The number of splits is fixed, so the result does not depend on thread scheduling.
void gemm_conv_wgrad(CpuContext& context, const ConvProblem& conv, float* grad_weight) {
  const PanelLayout panels(conv.get_filters_per_group());
  const int group_count = conv.geometry.groups;
  const Index pixel_count = conv.output.get_pixel_count();
  const WgradBlockGemm block_gemm(conv);
  const Index group_floats = Index{panels.get_padded_columns()} * conv.get_gemm_k();
  const Index split_floats = group_floats * group_count;
  // One to four splits per thread, within 2^19 floats of partial sums per thread if possible. A larger gradient is
  // partitioned by panel instead, if there is a panel for each thread.
  const Index memory_split_limit =
      std::clamp<Index>((Index{1} << 19) / split_floats, 1, 4) * context.get_thread_count();
  const Index max_split_count =
      panels.count >= context.get_thread_count() && split_floats > (1 << 19) ? 1 : memory_split_limit;
  const int split_count =
      static_cast<int>(std::min(max_split_count, ceil_div<Index>(pixel_count, block_gemm.get_block_pixels())));
  const int panel_block_count = std::min(panels.count, ceil_div(context.get_thread_count(), split_count * group_count));
  float* partials = context.get_workspace(split_count * split_floats);

  context.parallel_for(
      split_count * panel_block_count * group_count, block_gemm.get_scratch_floats(), [&](int task, float* scratch) {
        const int group = task % group_count;
        const int split = task / group_count / panel_block_count;
        const Range split_pixels = Range::get_partition(pixel_count, split_count, split, block_gemm.get_block_pixels());
        for (Index pixel = split_pixels.begin; pixel < split_pixels.end; pixel += block_gemm.get_block_pixels())
          block_gemm.accumulate(
              group, {.begin = pixel, .end = std::min(split_pixels.end, pixel + block_gemm.get_block_pixels())},
              Range::get_partition(panels.count, panel_block_count, task / group_count % panel_block_count),
              partials + split * split_floats + group * group_floats, pixel == split_pixels.begin, scratch);
      });
  reduce_partial_wgrads(context, conv, partials, split_count, grad_weight);
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
