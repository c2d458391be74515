// Winograd wgrad. Each tile position is one GEMM of the transformed input and the transformed grad_output, with
// M = input channels, N = filters and K = tiles, accumulated over blocks of tiles. The accumulators are then
// transformed back to 3x3. One task writes each accumulator, so the result is deterministic.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/winograd_backward.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

using Variant = WinogradStride1<4>;
constexpr int output_tile_size = Variant::output_tile_size, input_tile_size = Variant::input_tile_size,
              position_count = input_tile_size * input_tile_size;

class WinogradWgrad {
 public:
  WinogradWgrad(CpuContext& context, const ConvProblem& conv)
      : context_(context),
        conv_(conv),
        panels_(conv.output.c),
        // Each block reads and writes all C x filters accumulators, so the block size grows with their number.
        block_tiles_(
            std::clamp(round_up(2 * conv.input.c * conv.output.c / (conv.input.c + conv.output.c), 96), 96, 384)),
        // Both operands are quantized, so the effective column count is M * N / (M + N).
        use_int16_(conv.allow_int16 &&
                   is_int16_profitable(block_tiles_, conv.input.c * conv.output.c / (conv.input.c + conv.output.c))),
        input_row_stride_(PackedMatrixLayout::pad_stride(round_up(conv.input.c, lane_count))),
        panel_width_(panels_.width),
        input_plane_stride_(get_plane_stride(block_tiles_ * input_row_stride_)),
        grad_panel_stride_(get_plane_stride(block_tiles_ * panel_width_)),
        grad_plane_stride_(get_plane_stride(panels_.count * grad_panel_stride_)),
        accumulator_panel_stride_(conv.input.c * panel_width_),
        accumulator_plane_stride_(get_plane_stride(panels_.count * accumulator_panel_stride_)),
        inputs_(context.get_workspace(position_count *
                                          (input_plane_stride_ + grad_plane_stride_ + accumulator_plane_stride_) +
                                      winograd_kernel_area * accumulator_plane_stride_)),
        grads_(inputs_ + position_count * input_plane_stride_),
        accumulators_(grads_ + position_count * grad_plane_stride_),
        packed_wgrad_(accumulators_ + position_count * accumulator_plane_stride_) {}

  void accumulate_into(float* grad_weight) {
    const Index tile_count = WinogradTiling(conv_.output, output_tile_size).get_tile_count();
    const int block_count = static_cast<int>(ceil_div<Index>(tile_count, block_tiles_));
    for (int block_index = 0; block_index < block_count; ++block_index) {
      const Range block = Range::get_partition(tile_count, block_count, block_index);
      context_.parallel_for_ranges(block.size(), position_count * (input_plane_stride_ + grad_plane_stride_),
                                   [&](Range tile_range) { transform_tiles(block.begin, tile_range); });
      context_.parallel_for(position_count, use_int16_ ? input_plane_stride_ + grad_panel_stride_ : 0,
                            [&](int position, float* int16_scratch) {
                              run_gemms(position, block.size(), block_index == 0, int16_scratch);
                            });
    }
    context_.parallel_for(panels_.count, [&](int panel) { inverse_transform(panel); });
    reduce_partial_wgrads(context_, conv_, packed_wgrad_, /*split_count=*/1, grad_weight);
  }

 private:
  void transform_tiles(Index first_tile, Range tile_range) const {
    const WinogradTiling tiling(conv_.output, output_tile_size);
    for (Index t = tile_range.begin; t < tile_range.end; ++t) {
      OutputTile tile = tiling.get_tile(first_tile + t);
      tile.h = tile.w = output_tile_size;  // grad_output is zero beyond the edges, so no input is extrapolated
      transform_input_tile<Variant>(conv_.input, get_input_origin(conv_, tile), tile, inputs_ + t * input_row_stride_,
                                    input_plane_stride_);
      for (int panel = 0; panel < panels_.count; ++panel)
        transform_tile<output_tile_size, input_tile_size, Variant::transform_grad_output>(
            conv_.output.slice_channels(panel * panels_.width, panels_.get_valid_columns(panel)), tile.batch_index,
            tile.y, tile.x, grads_ + panel * grad_panel_stride_ + t * panel_width_, grad_plane_stride_);
    }
  }

  void run_gemms(int position, int tile_count, bool is_first_block, float* int16_scratch) const {
    const float* inputs = inputs_ + position * input_plane_stride_;
    if (use_int16_)
      quantize_columns_int16(inputs, input_row_stride_, tile_count, conv_.input.c, int16_scratch, input_row_stride_);
    for (int panel = 0; panel < panels_.count; ++panel) {
      const float* grads = grads_ + position * grad_plane_stride_ + panel * grad_panel_stride_;
      const int n = round_up(panels_.get_valid_columns(panel), lane_count);
      if (use_int16_)
        quantize_columns_int16(grads, panel_width_, tile_count, n, int16_scratch + input_plane_stride_, panel_width_);
      float* accumulators = accumulators_ + position * accumulator_plane_stride_ + panel * accumulator_panel_stride_;
      gemm({.a = use_int16_ ? int16_scratch : inputs,
            .a_stride_m = 1,
            .a_stride_k = input_row_stride_,
            .b = use_int16_ ? int16_scratch + input_plane_stride_ : grads,
            .ldb = panel_width_,
            .c = accumulators,
            .ldc = panel_width_,
            .m = conv_.input.c,
            .n = n,
            .k = use_int16_ ? ceil_div(tile_count, 2) : tile_count,
            .epilogue = {.residual = is_first_block ? nullptr : accumulators, .residual_stride = panel_width_},
            .is_int16 = use_int16_,
            .prefetch_range = {grads + grad_panel_stride_, static_cast<std::size_t>(grad_panel_stride_)}});
    }
  }

  [[gnu::flatten]] void inverse_transform(int panel) const {
    const Index valid_columns = round_up(panels_.get_valid_columns(panel), lane_count);
    for (Index row_offset = 0; row_offset < accumulator_panel_stride_; row_offset += panel_width_)
      for (Index i = row_offset; i < row_offset + valid_columns; i += lane_count)
        transform_2d<input_tile_size, 3, Variant::transform_grad_filter>(
            [&](int y, int x) {
              return load(accumulators_ + (y * input_tile_size + x) * accumulator_plane_stride_ +
                          panel * accumulator_panel_stride_ + i);
            },
            [&](int y, int x, Vec value) {
              store(value, packed_wgrad_ + (panel * winograd_kernel_area + y * 3 + x) * accumulator_panel_stride_ + i);
            });
  }

  CpuContext& context_;
  ConvProblem conv_;
  PanelLayout panels_;
  int block_tiles_;
  bool use_int16_;
  Index input_row_stride_, panel_width_, input_plane_stride_, grad_panel_stride_, grad_plane_stride_,
      accumulator_panel_stride_, accumulator_plane_stride_;
  float *inputs_, *grads_, *accumulators_, *packed_wgrad_;
};

}  // namespace

bool is_winograd_wgrad_profitable(const ConvProblem& conv) {
  if (!is_winograd_supported(conv) || conv.get_window().stride != 1) return false;
  // The cost model is that of the forward pass. The inverse transform costs about as much as 16 more tiles.
  const double arithmetic_cost = static_cast<double>(WinogradTiling(conv.output, output_tile_size).get_tile_count()) *
                                 (1 + 16. / conv.input.c + 16. / conv.output.c);
  return position_count * (arithmetic_cost + 16) <
         winograd_kernel_area * static_cast<double>(conv.output.get_pixel_count());
}

void winograd_wgrad(CpuContext& context, const ConvProblem& conv, float* grad_weight) {
  WinogradWgrad(context, conv).accumulate_into(grad_weight);
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
