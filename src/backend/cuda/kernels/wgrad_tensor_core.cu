// wgrad as implicit GEMM on tensor cores. M is kernel area x input channels, N is filters, K is output pixels.

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/im2col_indexer.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"
#include "backend/cuda/kernels/tensor_core_tile.cuh"
#include "backend/cuda/runtime/tma_descriptors.hpp"

namespace nightjar::cuda {
namespace {

struct TensorCoreWgradParams {
  CUtensorMap input_descriptor, grad_output_descriptor;
  ConvOperands conv;
  Im2colIndexer im2col;
  FastDivmod n_tile_divmod;
  int stage_count, k_tiles_per_split;
  bool use_tma;
  float* partial_sums;
};

/// The first M index (patch_index), N index (filter) and K tile of a thread block.
struct WgradTileOrigin {
  int patch_index, filter, group, k_tile;
};

/// Both operands are MN-major: a shared-memory row holds 64 patch elements or 64 filters of one output pixel.
template <int TileM, int TileN>
NIGHTJAR_DEVICE void run_wgrad_mainloop(TensorCoreTile<TileM, TileN, true>& tile, const TensorCoreWgradParams& params,
                                        const WgradTileOrigin& origin, int k_tile_count) {
  using Tile = TensorCoreTile<TileM, TileN, true>;
  const Im2colIndexer& im2col = params.im2col;
  const PackedWeights& weights = params.conv.weights;
  const Tensor& input = params.conv.input;
  const Tensor& grad_output = params.conv.output;
  const int smem_row = ptx::get_thread_index() / vectors_per_smem_row;
  const int vector_index = ptx::get_thread_index() % vectors_per_smem_row;
  // Global-memory offsets are in 16-byte vectors.
  const int vectors_per_pixel = input.pixel_stride / channels_per_vector;
  const Half* input_data = static_cast<const Half*>(input.data) + origin.group * weights.channel_count;
  const int filter = origin.filter + vector_index * channels_per_vector;
  const Half* grad_output_data =
      static_cast<const Half*>(grad_output.data) + origin.group * weights.filter_count + filter;

  PatchCoord patch_coords[TileM / 64];
  int patch_offsets[TileM / 64];
  NIGHTJAR_UNROLL for (int panel = 0; panel < TileM / 64; ++panel) {
    patch_coords[panel] = im2col.get_patch_coord(origin.patch_index + 64 * panel + vector_index * channels_per_vector);
    patch_offsets[panel] = (patch_coords[panel].dy * input.w + patch_coords[panel].dx) * vectors_per_pixel +
                           patch_coords[panel].channel / channels_per_vector;
  }

  // Rows and columns past the end of M and N are never stored, so a partial vector needs no masking.
  ptx::grid_dependency_wait();
  tile.template run_mainloop</*OverlapWgmma=*/true>(k_tile_count, params.stage_count, [&](int k_tile, char* stage) {
    NIGHTJAR_UNROLL for (int i = 0; i < tile_k / Tile::smem_rows_per_pass; ++i) {
      char* destination =
          stage + get_swizzled_offset(smem_row, vector_index) + i * Tile::smem_rows_per_pass * smem_row_bytes;
      const int pixel = (origin.k_tile + k_tile) * tile_k + smem_row + i * Tile::smem_rows_per_pass;
      const bool is_valid = pixel < im2col.pixel_count;
      const PixelCoord window_origin = im2col.get_window_origin(pixel);
      const int window_offset =
          is_valid ? ((window_origin.batch_index * input.h + window_origin.y) * input.w + window_origin.x) *
                         vectors_per_pixel
                   : 0;
      NIGHTJAR_UNROLL for (int panel = 0; panel < TileM / 64; ++panel) copy_vector_to_shared(
          destination + panel * Tile::panel_bytes, input_data, window_offset + patch_offsets[panel],
          patch_coords[panel].remaining_channels > 0 &&
              is_in_bounds(input, window_origin.y + patch_coords[panel].dy, window_origin.x + patch_coords[panel].dx));
      NIGHTJAR_UNROLL for (int panel = 0; 64 * panel < TileN; ++panel) if (vector_index * channels_per_vector < TileN)
          copy_vector_to_shared(destination + Tile::b_offset + panel * Tile::panel_bytes, grad_output_data + 64 * panel,
                                pixel * (grad_output.pixel_stride / channels_per_vector),
                                is_valid && filter + 64 * panel < weights.filter_count);
    }
  });
}

/// run_wgrad_mainloop() with TMA. Warp i loads panel i of each stage: the input's panels, then those of grad_output.
template <int TileM, int TileN>
NIGHTJAR_DEVICE void run_wgrad_tma_mainloop(TensorCoreTile<TileM, TileN, true>& tile,
                                            const TensorCoreWgradParams& params, const WgradTileOrigin& origin,
                                            int k_tile_count) {
  using Tile = TensorCoreTile<TileM, TileN, true>;
  const Im2colIndexer& im2col = params.im2col;
  constexpr int a_panel_count = TileM / 64;
  // A panel past the end of the patch loads the first panel again.
  const int warp_patch_index = origin.patch_index + ptx::make_warp_uniform(ptx::get_thread_index() / 32) * 64;
  const PatchCoord patch_coord =
      im2col.get_patch_coord(warp_patch_index < im2col.patch_size ? warp_patch_index : origin.patch_index);
  auto* barriers = reinterpret_cast<std::uint64_t*>(static_cast<char*>(ptx::get_shared_memory()) +
                                                    params.stage_count * Tile::stage_bytes);
  int pixel = origin.k_tile * tile_k;
  tile.template run_tma_mainloop<Tile::stage_bytes / Tile::panel_bytes>(
      k_tile_count, params.stage_count, barriers, /*early_warp_count=*/0,
      [&](int panel, char* stage, std::uint64_t* barrier) {
        char* destination = stage + panel * Tile::panel_bytes;
        if (ptx::elect_one()) {
          if (panel < a_panel_count) {
            const PixelCoord window_origin = im2col.get_window_origin(pixel);
            ptx::tma_load_im2col(destination, params.input_descriptor, barrier, patch_coord.channel, window_origin.x,
                                 window_origin.y, window_origin.batch_index, patch_coord.dx, patch_coord.dy);
          } else {
            ptx::tma_load_tile(destination, params.grad_output_descriptor, barrier,
                               origin.filter + 64 * (panel - a_panel_count), pixel, 0);
          }
        }
        pixel += tile_k;
      });
}

/// Input and grad_output are FP16 NHWC. A block computes TileM patch elements x TileN filters of
/// partial_sums [split, group, filter, patch_size]. Grid: x is (M tile, N tile) with the last fastest, y the K split,
/// z the group.
template <int TileM, int TileN>
NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(2 * TileM, get_min_blocks_per_sm(TileM, TileN, NIGHTJAR_ARCH))
tensor_core_wgrad_kernel(NIGHTJAR_GRID_CONSTANT TensorCoreWgradParams params) {
  const Im2colIndexer& im2col = params.im2col;
  const PackedWeights& weights = params.conv.weights;
  int tile_index = static_cast<int>(ptx::get_block_index().x);
  const int first_filter = params.n_tile_divmod.divmod(tile_index) * TileN;
  const WgradTileOrigin origin{.patch_index = tile_index * TileM,
                               .filter = first_filter,
                               .group = static_cast<int>(ptx::get_block_index().z),
                               .k_tile = static_cast<int>(ptx::get_block_index().y) * params.k_tiles_per_split};
  const int k_tile_count = min(params.k_tiles_per_split, ceil_div(im2col.pixel_count, int{tile_k}) - origin.k_tile);
  TensorCoreTile<TileM, TileN, true> tile;
  if (ptx::has_wgmma() && params.use_tma) {
    run_wgrad_tma_mainloop(tile, params, origin, k_tile_count);
  } else {
    run_wgrad_mainloop(tile, params, origin, k_tile_count);
  }

  float* partial_grad_weight =
      params.partial_sums +
      (Index{ptx::get_block_index().y} * weights.group_count + origin.group) * weights.filter_count * im2col.patch_size;
  tile.for_each_result([&](int row, int column, const ChannelVector& upper_row, const ChannelVector& lower_row) {
    const int patch_index = origin.patch_index + row;
    for_each_channel([&](int i) {
      const int filter = first_filter + permute_column(column) + permute_column(i);
      if (filter >= weights.filter_count) return;
      float* destination = partial_grad_weight + Index{filter} * im2col.patch_size + patch_index;
      if (patch_index < im2col.patch_size) destination[0] = upper_row[i];
      if (patch_index + 8 < im2col.patch_size) destination[8] = lower_row[i];
    });
  });
}

}  // namespace

int launch_tensor_core_wgrad(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase,
                             const GemmConfig& config, float* partial_sums) {
  check_dtype(conv.input.dtype, DataType::f16);
  check_dtype(conv.output.dtype, DataType::f16);
  const Im2colIndexer im2col(conv, phase);
  const int k_tile_count = ceil_div(im2col.pixel_count, tile_k);
  const int n_tile_count = ceil_div(conv.weights.filter_count, config.tile_n);
  const TensorCoreWgradParams params{
      .input_descriptor = config.use_tma ? make_im2col_descriptor(context, conv.input, phase, tile_k) : CUtensorMap{},
      .grad_output_descriptor = config.use_tma ? make_activation_descriptor(context, conv.output) : CUtensorMap{},
      .conv = conv,
      .im2col = im2col,
      .n_tile_divmod = FastDivmod(n_tile_count),
      .stage_count = config.stage_count,
      .k_tiles_per_split = ceil_div(k_tile_count, config.split_k),
      .use_tma = config.use_tma,
      .partial_sums = partial_sums};
  const int split_count = ceil_div(k_tile_count, params.k_tiles_per_split);
  dispatch_tile_shape(config, [&]<int TileM, int TileN>() {
    launch_kernel(
        context, "tensor-core weight gradient", tensor_core_wgrad_kernel<TileM, TileN>,
        {.grid_dim = dim3(ceil_div(im2col.patch_size, TileM) * n_tile_count, split_count, conv.weights.group_count),
         .thread_count = 2 * TileM,
         // Each stage has one mbarrier.
         .shared_bytes = config.stage_count *
                         (TensorCoreTile<TileM, TileN, true>::stage_bytes + static_cast<int>(sizeof(std::uint64_t)))},
        params);
  });
  return split_count;
}

}  // namespace nightjar::cuda
