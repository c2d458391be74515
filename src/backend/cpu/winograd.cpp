// Winograd forward convolution, and the cost model that selects its variant. Each tile position is one GEMM with
// M = tiles, N = filters and K = input channels.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/winograd.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/winograd_weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

template <class Variant>
class WinogradConv {
 public:
  static CpuConvAlgorithm get_algorithm() {
    return {
        .get_packed_floats = WeightLayout::get_packed_floats, .pack_weights = WeightLayout::pack_weights, .run = run};
  }

  /// The unit is multiplications per (input channel, filter) pair.
  static double estimate_cost(const ConvProblem& conv) {
    const WeightLayout weight_layout(conv);
    const WinogradTiling tiling(conv.output, output_tile_size);
    const auto tile_count = static_cast<double>(tiling.get_tile_count());
    // The tile transforms cost about as much as 12 more channels or filters, and the weight transform as 4 more tiles.
    const double arithmetic_cost =
        tiling.count_products<Variant>() * (weight_layout.matrix.is_int16 ? int16_relative_cost : 1) +
        position_count * tile_count * (12. / conv.input.c + 12. / conv.output.c);
    // The cost of loading one weight, in multiplications: 24 from DRAM, 4 from the cache.
    const double fetch_cost = WeightLayout::get_packed_floats(conv) > (1 << 18) ? 24 : 4;
    if (weight_layout.is_pretransformed)
      return std::max(arithmetic_cost, matrix_count * (weight_layout.matrix.is_int16 ? fetch_cost / 2 : fetch_cost));
    return std::max(arithmetic_cost + matrix_count * 4 * std::ceil(tile_count / large_block_tiles),
                    winograd_kernel_area * fetch_cost);
  }

 private:
  using WeightLayout = WinogradWeightLayout<Variant>;

  static constexpr int output_tile_size = Variant::output_tile_size, input_tile_size = Variant::input_tile_size,
                       position_count = input_tile_size * input_tile_size;
  static constexpr int filter_tile_size = WeightLayout::filter_tile_size, matrix_count = WeightLayout::matrix_count;
  /// Tiles per block. The large block amortizes weights that are expensive to load or transform.
  static constexpr int large_block_tiles = 96,
                       small_block_tiles = Variant::stride == 1 ? block_sizes.winograd_block_tiles : 24;
  /// Blocks are rounded up to whole micro-kernel tiles.
  static constexpr int max_block_tiles = large_block_tiles + choose_tile_m(1);
  /// The maximum number of channels in one on-the-fly weight transform.
  static constexpr int max_chunk_channels = 256;

  /// Computes a block of tiles. `inputs` is the transformed input [chunk, position, tile, channel]. `scratch` holds one
  /// panel's GEMM outputs [position, tile, filter], and a staging area for quantization or weight transforms.
  class TileBlockKernel {
   public:
    TileBlockKernel(const ConvProblem& conv, const WeightLayout& weight_layout, Index max_tile_count)
        : conv_(conv),
          tiling_(conv.output, output_tile_size),
          weight_layout_(weight_layout),
          gemm_(select_winograd_gemm(weight_layout.matrix)),
          panel_width_(weight_layout.matrix.panels.width),
          chunk_channels_(
              weight_layout.is_pretransformed
                  ? conv.input.c
                  : round_up(ceil_div(conv.input.c, ceil_div(conv.input.c, max_chunk_channels)), lane_count)),
          chunk_count_(ceil_div(conv.input.c, chunk_channels_)),
          input_row_stride_(weight_layout.matrix.is_int16
                                ? weight_layout.matrix.get_int16_row_stride()
                                : PackedMatrixLayout::pad_stride(round_up(chunk_channels_, lane_count))),
          input_plane_stride_(get_plane_stride(max_tile_count * input_row_stride_)),
          output_plane_stride_(get_plane_stride(max_tile_count * panel_width_)),
          staging_plane_stride_(
              get_plane_stride(weight_layout.is_pretransformed ? conv.input.c : chunk_channels_ * panel_width_)) {}

    [[nodiscard]] Index get_input_floats() const { return position_count * chunk_count_ * input_plane_stride_; }
    [[nodiscard]] Index get_scratch_floats() const {
      return position_count * output_plane_stride_ +
             (weight_layout_.is_pretransformed ? position_count : filter_tile_size) * staging_plane_stride_;
    }

    /// Transforms `tiles`, which are part of the block that starts at `first_block_tile`.
    void transform_inputs(Range tiles, Index first_block_tile, float* inputs, float* scratch) const {
      for (Index t = tiles.begin; t < tiles.end; ++t) {
        const OutputTile tile = tiling_.get_tile(t);
        float* dst = inputs + (t - first_block_tile) * input_row_stride_;
        if (weight_layout_.matrix.is_int16) {
          transform_input_tile<Variant>(conv_.input, get_input_origin(conv_, tile), tile, scratch,
                                        staging_plane_stride_);
          quantize_rows_int16(scratch, staging_plane_stride_, position_count, conv_.input.c, dst, input_plane_stride_);
          continue;
        }
        for (int chunk = 0; chunk < chunk_count_; ++chunk)
          transform_input_tile<Variant>(conv_.input.slice_channels(chunk * chunk_channels_, get_chunk_channels(chunk)),
                                        get_input_origin(conv_, tile), tile,
                                        dst + chunk * input_plane_stride_ * position_count, input_plane_stride_);
      }
    }

    void compute_outputs(const GemmTask& task, const float* inputs, const float* packed_weights,
                         const EpilogueArgs& epilogue, float* scratch) const {
      const Range tiles = task.rows;
      float* gemm_outputs = scratch;
      float* staging = gemm_outputs + position_count * output_plane_stride_;
      OutputTile block_tiles[max_block_tiles];
      for (int t = 0; t < tiles.size(); ++t) block_tiles[t] = tiling_.get_tile(tiles.begin + t);
      Range gemm_rows[position_count];
      for (int position = 0; position < position_count; ++position) {
        const Range rows = gemm_rows[position] = tiling_.find_gemm_rows<Variant>(tiles, position);
        if (!task.has_new_rows) continue;
        // The products that no GEMM computes are zero.
        float* plane = gemm_outputs + position * output_plane_stride_;
        std::fill(plane, plane + rows.begin * panel_width_, 0.F);
        std::fill(plane + rows.end * panel_width_, plane + tiles.size() * panel_width_, 0.F);
      }
      PrefetchQueue prefetch_queue;
      for (int panel = static_cast<int>(task.panels.begin); panel < task.panels.end; ++panel) {
        const int first_filter = panel * static_cast<int>(panel_width_);
        const FloatTensor output =
            conv_.output.slice_channels(first_filter, weight_layout_.matrix.panels.get_valid_columns(panel));
        prefetch_queue.clear();
        for (const OutputTile& tile : std::span(block_tiles, tiles.size()))
          prefetch_queue.push_pixels<output_tile_size, output_tile_size>(
              output, output.get_pixel_index(tile.batch_index, tile.y, tile.x));
        queue_next_inputs(tiles, panel, prefetch_queue);
        for (int chunk = 0; chunk < chunk_count_; ++chunk)
          run_gemms(gemm_rows, panel, chunk, packed_weights, inputs, gemm_outputs, staging, prefetch_queue);
        const EpilogueArgs panel_epilogue = epilogue.offset_by(0, first_filter);
        for (Index t = 0; t < tiles.size(); ++t)
          transform_output_tile<Variant>(gemm_outputs + t * panel_width_, output_plane_stride_, output, block_tiles[t],
                                         panel_epilogue);
      }
    }

   private:
    [[nodiscard]] int get_chunk_channels(int chunk) const {
      return std::min(chunk_channels_, conv_.input.c - chunk * chunk_channels_);
    }

    /// The last two panels prefetch the next block's input. What earlier panels prefetched would be evicted.
    void queue_next_inputs(Range tiles, int panel, PrefetchQueue& queue) const {
      constexpr int tile_step = output_tile_size * Variant::stride;
      const int panel_count = weight_layout_.matrix.panels.count;
      const int part_count = std::min(panel_count, 2);
      if (panel < panel_count - part_count) return;
      const Range part = Range::get_partition(std::min<Index>(tiles.size(), tiling_.get_tile_count() - tiles.end),
                                              part_count, panel - (panel_count - part_count));
      for (Index t = tiles.end + part.begin; t < tiles.end + part.end; ++t) {
        const OutputTile tile = tiling_.get_tile(t);
        const PixelCoordinates origin = get_input_origin(conv_, tile);
        // The columns that overlap the previous tile are omitted.
        queue.push_pixels<input_tile_size, tile_step>(
            conv_.input,
            conv_.input.get_pixel_index(tile.batch_index, origin.y, origin.x + input_tile_size - tile_step));
      }
    }

    void run_gemms(const Range (&gemm_rows)[position_count], int panel, int chunk, const float* packed_weights,
                   const float* inputs, float* gemm_outputs, float* staging, PrefetchQueue& prefetch_queue) const {
      const PackedMatrixLayout& matrix = weight_layout_.matrix;
      // The first GEMM with each matrix prefetches floats_per_matrix floats of the weights that are read next.
      const Index floats_per_matrix = weight_layout_.is_pretransformed
                                          ? matrix.get_panel_floats()
                                          : winograd_kernel_area * panel_width_ * chunk_channels_ / matrix_count;
      const float* stored_weights =
          weight_layout_.is_pretransformed
              ? packed_weights + panel * floats_per_matrix * matrix_count
              : packed_weights +
                    winograd_kernel_area * panel_width_ * (Index{panel} * matrix.k + Index{chunk} * chunk_channels_);
      const float* next_weights =
          stored_weights + (weight_layout_.is_pretransformed
                                ? floats_per_matrix
                                : winograd_kernel_area * panel_width_ * get_chunk_channels(chunk));
      WinogradGemmArgs args{.a_stride = input_row_stride_,
                            .k = matrix.is_int16 ? matrix.get_packed_k() : get_chunk_channels(chunk),
                            .accumulate = chunk > 0};
      // The positions from the last filter index on share its matrix.
      const auto get_position_end = [](int filter_index) {
        return filter_index + 1 < filter_tile_size ? filter_index + 1 : input_tile_size;
      };
      for (int filter_y = 0; filter_y < filter_tile_size; ++filter_y) {
        if (!weight_layout_.is_pretransformed)
          WeightLayout::transform_filters(filter_y, stored_weights, get_chunk_channels(chunk), panel_width_, staging,
                                          staging_plane_stride_);
        for (int filter_x = 0; filter_x < filter_tile_size; ++filter_x) {
          const Index offset = (filter_y * filter_tile_size + filter_x) * floats_per_matrix;
          args.b =
              weight_layout_.is_pretransformed ? stored_weights + offset : staging + filter_x * staging_plane_stride_;
          args.prefetch_range = {next_weights + offset, static_cast<std::size_t>(floats_per_matrix)};
          for (int y = filter_y; y < get_position_end(filter_y); ++y)
            for (int x = filter_x; x < get_position_end(filter_x); ++x) {
              const int position = y * input_tile_size + x;
              const Range rows = gemm_rows[position];
              args.a =
                  inputs + (chunk * position_count + position) * input_plane_stride_ + rows.begin * input_row_stride_;
              args.c = gemm_outputs + position * output_plane_stride_ + rows.begin * panel_width_;
              args.m = rows.size();
              if (args.m > 0) gemm_(args, prefetch_queue);
              args.prefetch_range = {};
            }
        }
      }
    }

    ConvProblem conv_;
    WinogradTiling tiling_;
    WeightLayout weight_layout_;
    WinogradGemm gemm_;
    Index panel_width_;
    int chunk_channels_, chunk_count_;
    Index input_row_stride_, input_plane_stride_, output_plane_stride_, staging_plane_stride_;
  };

  static void run(CpuContext& context, const ConvProblem& conv, const float* packed_weights,
                  const EpilogueArgs& epilogue) {
    const WeightLayout weight_layout(conv);
    const PanelLayout& panels = weight_layout.matrix.panels;
    const Index tile_count = WinogradTiling(conv.output, output_tile_size).get_tile_count();
    // With fewer tiles than filters, the threads divide the panels, and one block lets them share the inputs.
    const bool prefers_large_block = !weight_layout.is_pretransformed ||
                                     WeightLayout::get_packed_floats(conv) > (1 << 20) || tile_count < conv.output.c;
    GemmShape shape = panels.make_gemm_shape(tile_count);
    // Threads that divide the panels repeat or exchange the input transform. Those that divide one block of tiles
    // repeat the weight transform, if there is one.
    if (weight_layout.is_pretransformed || tile_count > large_block_tiles) shape.row_cost = 3;
    const GemmPartition partition(context.get_thread_count(), shape,
                                  prefers_large_block ? large_block_tiles : small_block_tiles, TaskSplit::panels);
    const TileBlockKernel kernel(conv, weight_layout, partition.get_max_block_m());
    // If all tasks have the same tiles, they divide the input transform too, and share its result.
    float* shared_inputs = nullptr;
    if (partition.are_rows_shared()) {
      shared_inputs = context.get_shared_operand(kernel.get_input_floats());
      const int task_count = context.choose_task_count(tile_count, kernel.get_input_floats());
      context.parallel_for(task_count, kernel.get_scratch_floats(), [&](int task, float* scratch) {
        kernel.transform_inputs(Range::get_partition(tile_count, task_count, task), /*first_block_tile=*/0,
                                shared_inputs, scratch);
      });
    }
    const Index local_input_floats = shared_inputs ? 0 : kernel.get_input_floats();
    partition.run(
        context, local_input_floats + kernel.get_scratch_floats(), [&](const GemmTask& task, float* local_inputs) {
          float* scratch = local_inputs + local_input_floats;
          if (!shared_inputs && task.has_new_rows)
            kernel.transform_inputs(task.rows, task.rows.begin, local_inputs, scratch);
          kernel.compute_outputs(task, shared_inputs ? shared_inputs : local_inputs, packed_weights, epilogue, scratch);
        });
  }
};

}  // namespace

std::optional<CpuConvAlgorithm> find_winograd_algorithm(const ConvProblem& conv) {
  if (!is_winograd_supported(conv)) return std::nullopt;
  std::optional<CpuConvAlgorithm> best_algorithm;
  // The cost of im2col + GEMM, in the unit of estimate_cost(). im2col costs about as much as 5 more filters.
  double min_cost = winograd_kernel_area * static_cast<double>(conv.output.get_pixel_count()) *
                    ((get_gemm_conv_layout(conv).is_int16 ? int16_relative_cost : 1) + 5. / conv.output.c);
  const auto try_variant = [&]<class Variant>(Variant) {
    if (Variant::stride != conv.get_window().stride || WinogradConv<Variant>::estimate_cost(conv) >= min_cost) return;
    min_cost = WinogradConv<Variant>::estimate_cost(conv);
    best_algorithm = WinogradConv<Variant>::get_algorithm();
  };
  try_variant(WinogradStride1<2>{});
  try_variant(WinogradStride1<4>{});
  // With INT16 GEMMs, the stride-2 transforms cost more than they save.
  if (!get_gemm_conv_layout(conv).is_int16) try_variant(WinogradStride2{});
  return best_algorithm;
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
