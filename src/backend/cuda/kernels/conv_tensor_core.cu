// Forward and dgrad as implicit GEMM on tensor cores. M is output pixels, N is filters, K is kernel area x channels.

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/im2col_indexer.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"
#include "backend/cuda/kernels/tensor_core_tile.cuh"
#include "backend/cuda/runtime/tma_descriptors.hpp"

namespace nightjar::cuda {
namespace {

/// The four phases of a stride-2 dgrad share a launch, so that they reuse each other's inputs in the L2 cache.
constexpr int max_phases_per_launch = 4;
/// This many blocks at the start of the grid prefetch the weights into L2 while the previous kernel is still running.
constexpr int prefetch_block_count = 16;

struct TensorCoreConvParams {
  CUtensorMap weight_descriptor, input_descriptors[max_phases_per_launch];
  ConvOperands conv;
  Im2colIndexer phase_im2col[max_phases_per_launch];
  FastDivmod n_tile_divmod, phase_divmod;
  int stage_count, k_tiles_per_split;
  Index prefetch_bytes_per_block;
  float* partial_sums;
  ReductionWorkspace reduction;
  // is_vectorized: the output, the residual and the filter groups allow 16-byte accesses.
  bool use_tma, compute_bn_stats, is_vectorized;
  OverflowMonitor overflow_monitor;
};

/// The shared memory that follows the pipeline stages.
template <int TileN>
struct alignas(16) ExtraSharedStorage {
  float scales[TileN], biases[TileN];
  std::uint64_t barriers[max_stage_count];
  int arrival_count;  // split-K: how many of the tile's blocks have stored their partial sums, including this one
};

/// The first M index (pixel), N index (filter) and K tile of a thread block.
struct ConvTileOrigin {
  int pixel, filter, group, k_tile;
};

/// Reduces the sums and sums of squares of eight columns over the warp's 16 rows. Each shuffle halves the number of
/// values per lane, so each lane ends with two of the 16 totals, and writes them to `warp_sums` [2, TileN].
template <int TileN>
NIGHTJAR_DEVICE void reduce_bn_stats_in_warp(const ChannelVector& upper_row, const ChannelVector& lower_row,
                                             float* warp_sums) {
  float values[2 * channels_per_vector];
  for_each_channel([&](int i) {
    values[i] = upper_row[i] + lower_row[i];
    values[channels_per_vector + i] = upper_row[i] * upper_row[i] + lower_row[i] * lower_row[i];
  });
  const int lane = ptx::get_thread_index() % 32;
  NIGHTJAR_UNROLL for (int kept_count = 8; kept_count > 1; kept_count /= 2) {
    const bool keeps_upper_half = (lane & 2 * kept_count) != 0;
    NIGHTJAR_UNROLL for (int i = 0; i < 8; ++i) if (i < kept_count) values[i] =
        (keeps_upper_half ? values[kept_count + i] : values[i]) +
        ptx::shuffle_xor(keeps_upper_half ? values[i] : values[kept_count + i], 2 * kept_count);
  }
  float* destination = warp_sums + lane / 16 * TileN + lane / 4 % 4 * 2;
  destination[0] = values[0];
  destination[1] = values[1];
}

template <int TileM, int TileN>
NIGHTJAR_DEVICE void run_conv_mainloop(TensorCoreTile<TileM, TileN, false>& tile, const TensorCoreConvParams& params,
                                       const Im2colIndexer& im2col, const ConvTileOrigin& origin, int k_tile_count) {
  using Tile = TensorCoreTile<TileM, TileN, false>;
  constexpr int rows_per_thread = TileM / Tile::smem_rows_per_pass;
  constexpr int invalid_offset = -(1 << 30);  // stays negative as the K index advances
  const Tensor& input = params.conv.input;
  const PackedWeights& weights = params.conv.weights;
  const int smem_row = ptx::get_thread_index() / vectors_per_smem_row;
  const int vector_index = ptx::get_thread_index() % vectors_per_smem_row;
  // Global-memory offsets are in 16-byte vectors.
  const int vectors_per_pixel = input.pixel_stride / channels_per_vector;
  const int vectors_per_kernel_position = ceil_div(weights.channel_count, int{channels_per_vector});
  const int vectors_per_filter = weights.kernel_area * vectors_per_kernel_position;
  const Half* input_data = static_cast<const Half*>(input.data) + origin.group * weights.channel_count;
  // Columns past the last filter load the last filter again.
  const int first_filter_offset = (origin.group * weights.filter_count + origin.filter + smem_row) * vectors_per_filter;
  const int last_filter_offset = ((origin.group + 1) * weights.filter_count - 1) * vectors_per_filter;

  int window_y[rows_per_thread];
  int window_x[rows_per_thread];
  int window_offsets[rows_per_thread];
  NIGHTJAR_UNROLL for (int i = 0; i < rows_per_thread; ++i) {
    const PixelCoord window_origin = im2col.get_window_origin(origin.pixel + smem_row + i * Tile::smem_rows_per_pass);
    window_y[i] = window_origin.y;
    window_x[i] = window_origin.x;
    window_offsets[i] =
        window_origin.y == Im2colIndexer::invalid_y
            ? 0
            : ((window_origin.batch_index * input.h + window_origin.y) * input.w + window_origin.x) * vectors_per_pixel;
  }

  // The patch coordinate is recomputed only when the K index reaches another kernel position.
  int input_offsets[rows_per_thread] = {};
  int weight_offset = 0;
  int remaining_channels = 0;
  ptx::grid_dependency_wait();
  tile.template run_mainloop</*OverlapWgmma=*/(TileN > 128)>(
      k_tile_count, params.stage_count, [&](int k_tile, char* stage) {
        if (remaining_channels <= 0) {
          const PatchCoord patch_coord =
              im2col.get_patch_coord((origin.k_tile + k_tile) * tile_k + vector_index * channels_per_vector);
          const int patch_offset = (patch_coord.dy * input.w + patch_coord.dx) * vectors_per_pixel +
                                   patch_coord.channel / channels_per_vector;
          NIGHTJAR_UNROLL for (int i = 0; i < rows_per_thread; ++i) input_offsets[i] =
              patch_coord.remaining_channels > 0 &&
                      is_in_bounds(input, window_y[i] + patch_coord.dy, window_x[i] + patch_coord.dx)
                  ? window_offsets[i] + patch_offset
                  : invalid_offset;
          weight_offset = patch_coord.remaining_channels > 0 ? patch_coord.kernel_index * vectors_per_kernel_position +
                                                                   patch_coord.channel / channels_per_vector
                                                             : 0;
          remaining_channels = patch_coord.remaining_channels;
        }
        char* destination = stage + get_swizzled_offset(smem_row, vector_index);
        if (weights.channel_count % channels_per_vector == 0) {
          NIGHTJAR_UNROLL for (int i = 0; i < rows_per_thread; ++i)
              copy_vector_to_shared(destination + i * Tile::smem_rows_per_pass * smem_row_bytes, input_data,
                                    input_offsets[i], input_offsets[i] >= 0);
        } else {
          NIGHTJAR_UNROLL for (int i = 0; i < rows_per_thread; ++i)
              copy_halves_to_shared(destination + i * Tile::smem_rows_per_pass * smem_row_bytes,
                                    input_data + Index{max(input_offsets[i], 0)} * channels_per_vector,
                                    input_offsets[i] >= 0 ? min(remaining_channels, int{channels_per_vector}) : 0);
        }
        NIGHTJAR_UNROLL for (int column = 0; column < TileN; column += Tile::smem_rows_per_pass) copy_vector_to_shared(
            stage + Tile::b_offset + get_swizzled_offset(permute_column(smem_row + column % 32), vector_index) +
                column / 32 * 32 * smem_row_bytes,
            weights.data, min(first_filter_offset + column * vectors_per_filter, last_filter_offset) + weight_offset,
            /*is_valid=*/true);
        NIGHTJAR_UNROLL for (int i = 0; i < rows_per_thread; ++i) input_offsets[i] += vectors_per_smem_row;
        weight_offset += vectors_per_smem_row;
        remaining_channels -= tile_k;
      });
}

/// run_conv_mainloop() with TMA. Warp 0 loads the input. Warp 1 loads the weights, which are constant in inference
/// (when the epilogue has scales), so it then starts before grid_dependency_wait().
template <int TileM, int TileN>
NIGHTJAR_DEVICE void run_conv_tma_mainloop(TensorCoreTile<TileM, TileN, false>& tile,
                                           const TensorCoreConvParams& params, int phase_index,
                                           const ConvTileOrigin& origin, int k_tile_count, std::uint64_t* barriers) {
  const Im2colIndexer& im2col = params.phase_im2col[phase_index];
  const CUtensorMap& input_descriptor = params.input_descriptors[phase_index];
  const ConvPhase& phase = im2col.phase;
  const int min_dy = get_min_kernel_offset(phase.kernel_h, phase.dilation);
  const int min_dx = get_min_kernel_offset(phase.kernel_w, phase.dilation);
  const PixelCoord window_origin = im2col.get_window_origin(origin.pixel);
  const int padded_channel_count = round_up(params.conv.weights.channel_count, int{channels_per_vector});
  if (ptx::get_thread_index() == 0) ptx::prefetch_tma_descriptor(input_descriptor);
  int patch_index = origin.k_tile * tile_k;
  PatchCoord patch_coord = im2col.get_patch_coord(patch_index);
  tile.template run_tma_mainloop</*ProducerWarpCount=*/2>(
      k_tile_count, params.stage_count, barriers, /*early_warp_count=*/params.conv.epilogue.scales ? 1 : 0,
      [&](int producer_warp, char* stage, std::uint64_t* barrier) {
        if (ptx::elect_one()) {
          if (producer_warp == 0) {
            ptx::tma_load_im2col(stage, input_descriptor, barrier, patch_coord.channel, window_origin.x + min_dx,
                                 window_origin.y + min_dy, window_origin.batch_index, patch_coord.dx - min_dx,
                                 patch_coord.dy - min_dy);
          } else {
            ptx::tma_load_tile(stage + TileM * smem_row_bytes, params.weight_descriptor, barrier,
                               patch_coord.kernel_index * padded_channel_count + patch_coord.channel, 0,
                               origin.filter / 32);
          }
        }
        patch_index += tile_k;
        patch_coord.channel += tile_k;
        if (patch_coord.channel >= padded_channel_count) patch_coord = im2col.get_patch_coord(patch_index);
      });
}

/// Split-K: each block stores its partial sums, and the last block to arrive reduces them in a fixed order. Returns
/// whether this is that block.
template <int TileM, int TileN>
NIGHTJAR_DEVICE bool finish_split_k(TensorCoreTile<TileM, TileN, false>& tile, const TensorCoreConvParams& params,
                                    int& arrival_count) {
  const int split_count = static_cast<int>(ptx::get_grid_dim().y);
  const int tile_index = static_cast<int>(ptx::get_block_index().z * ptx::get_grid_dim().x + ptx::get_block_index().x);
  float* tile_partial_sums = params.partial_sums + Index{tile_index} * split_count * TileM * TileN;
  tile.store_partial_sums(tile_partial_sums + Index{ptx::get_block_index().y} * TileM * TileN);
  ptx::sync_threads();
  if (ptx::get_thread_index() == 0) {
    ptx::thread_fence();
    arrival_count = ptx::atomic_add(params.reduction.counters + tile_index, 1) + 1;
    ptx::thread_fence();
    if (arrival_count == split_count) params.reduction.counters[tile_index] = 0;
  }
  ptx::sync_threads();
  if (arrival_count < split_count) return false;
  tile.reduce_split_k(tile_partial_sums, split_count);
  return true;
}

/// Stores the accumulators with no epilogue, and adds each channel's sum and sum of squares to `params.reduction`.
/// Rows past the last pixel are zero.
template <int TileM, int TileN>
NIGHTJAR_DEVICE void store_with_bn_stats(const TensorCoreTile<TileM, TileN, false>& tile,
                                         const TensorCoreConvParams& params, const ConvTileOrigin& origin) {
  const Tensor& output = params.conv.output;
  const int remaining_filters = params.conv.weights.filter_count - origin.filter;
  const int first_channel = origin.group * params.conv.weights.filter_count + origin.filter;
  auto* shared_sums = static_cast<float*>(ptx::get_shared_memory());
  ptx::sync_threads();
  tile.for_each_result([&](int row, int column, const ChannelVector& upper_row, const ChannelVector& lower_row) {
    const Uint4 packed_rows[2] = {upper_row.to_half8(), lower_row.to_half8()};
    NIGHTJAR_UNROLL for (int i = 0; i < 2;
                         ++i) if (const int pixel = origin.pixel + row + 8 * i;
                                  pixel < params.phase_im2col[0].pixel_count && column < remaining_filters)
        get_half8(output, pixel, first_channel + column) = packed_rows[i];
    reduce_bn_stats_in_warp<TileN>(ChannelVector::from_half8(packed_rows[0]), ChannelVector::from_half8(packed_rows[1]),
                                   shared_sums + row / 16 * 2 * TileN + column);
  });
  ptx::sync_threads();
  double* channel_sums = params.reduction.channel_sums +
                         origin.pixel / TileM % ReductionWorkspace::replica_count * 2 * output.c + first_channel;
  for (int index = ptx::get_thread_index(); index < 2 * TileN; index += 2 * TileM) {
    float total = 0;
    NIGHTJAR_UNROLL for (int row_group = 0; row_group < TileM / 16; ++row_group) total +=
        shared_sums[row_group * 2 * TileN + index];
    if (index % TileN < remaining_filters)
      ptx::atomic_add(channel_sums + index / TileN * output.c + index % TileN, double{total});
  }
}

template <int TileM, int TileN>
NIGHTJAR_DEVICE void run_epilogue(const TensorCoreTile<TileM, TileN, false>& tile, const TensorCoreConvParams& params,
                                  const Im2colIndexer& im2col, const ConvTileOrigin& origin,
                                  const ExtraSharedStorage<TileN>& extra_storage) {
  const Tensor& output = params.conv.output;
  const ConvEpilogue& epilogue = params.conv.epilogue;
  const int remaining_filters = params.conv.weights.filter_count - origin.filter;
  const int first_channel = origin.group * params.conv.weights.filter_count + origin.filter;
  tile.for_each_result([&](int row, int column, const ChannelVector& upper_row, const ChannelVector& lower_row) {
    if (column >= remaining_filters) return;
    const int channel = first_channel + column;
    const auto apply_scale_bias = [&](ChannelVector accumulators) {
      if (epilogue.scales)
        accumulators.multiply_add(ChannelVector::load_aligned(extra_storage.scales + column),
                                  ChannelVector::load_aligned(extra_storage.biases + column));
      return accumulators;
    };
    if (!params.is_vectorized) {
      NIGHTJAR_NO_UNROLL for (int i = 0; i < 2; ++i) if (const int pixel = origin.pixel + row + 8 * i;
                                                         pixel < im2col.pixel_count)
          apply_epilogue_and_store(apply_scale_bias(i == 0 ? upper_row : lower_row),
                                   {.activations = epilogue.activations, .residual = epilogue.residual}, output,
                                   im2col.get_output_pixel(pixel, output), channel,
                                   min(remaining_filters - column, int{channels_per_vector}), params.overflow_monitor);
      return;
    }
    int output_pixels[2];
    Uint4 residuals[2] = {};
    NIGHTJAR_UNROLL for (int i = 0; i < 2; ++i) {
      const int pixel = origin.pixel + row + 8 * i;
      output_pixels[i] = pixel < im2col.pixel_count ? im2col.get_output_pixel(pixel, output) : -1;
      if (epilogue.residual && output_pixels[i] >= 0)
        residuals[i] = get_half8(epilogue.residual, output_pixels[i], channel);
    }
    NIGHTJAR_UNROLL for (int i = 0; i < 2; ++i) {
      ChannelVector accumulators = apply_scale_bias(i == 0 ? upper_row : lower_row);
      accumulators.apply_activation(epilogue.activations.activation);
      if (epilogue.residual) accumulators += ChannelVector::from_half8(residuals[i]);
      accumulators.apply_activation(epilogue.activations.post_activation);
      if (output_pixels[i] < 0) continue;
      if (epilogue.scales) accumulators.report_overflow(output, params.overflow_monitor);
      get_half8(output, output_pixels[i], channel) = accumulators.to_half8();
    }
  });
}

/// Input [N, H, W, C] and weights [group, filter, kernel index, channel] are FP16; the output is NHWC. A block computes
/// TileM pixels x TileN filters. Grid: x is (M tile, phase, N tile) with the last fastest, y the K split, z the group.
template <int TileM, int TileN>
NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(2 * TileM, get_min_blocks_per_sm(TileM, TileN, NIGHTJAR_ARCH))
tensor_core_conv_kernel(NIGHTJAR_GRID_CONSTANT TensorCoreConvParams params) {
  if (TileN > 128 && ptx::get_architecture() < 900) return;  // never launched, and it would spill registers
  using Tile = TensorCoreTile<TileM, TileN, false>;
  const PackedWeights& weights = params.conv.weights;
  int tile_index = static_cast<int>(ptx::get_block_index().x);
  if (const unsigned linear_block_index =
          (ptx::get_block_index().z * ptx::get_grid_dim().y + ptx::get_block_index().y) * ptx::get_grid_dim().x +
          tile_index;
      linear_block_index < prefetch_block_count && ptx::get_thread_index() == 0 && params.prefetch_bytes_per_block > 0)
    ptx::prefetch_l2(static_cast<const char*>(weights.data) + linear_block_index * params.prefetch_bytes_per_block,
                     static_cast<int>(params.prefetch_bytes_per_block));
  const int first_filter = params.n_tile_divmod.divmod(tile_index) * TileN;
  const int phase_index = params.phase_divmod.divmod(tile_index);
  const Im2colIndexer& im2col = params.phase_im2col[phase_index];
  const ConvTileOrigin origin{.pixel = tile_index * TileM,
                              .filter = first_filter,
                              .group = static_cast<int>(ptx::get_block_index().z),
                              .k_tile = static_cast<int>(ptx::get_block_index().y) * params.k_tiles_per_split};
  // The phases of a launch may differ in pixel count and patch size.
  const int k_tile_count = origin.pixel < im2col.pixel_count
                               ? min(params.k_tiles_per_split, ceil_div(im2col.patch_size, int{tile_k}) - origin.k_tile)
                               : 0;

  // Only inference has scales and biases. No kernel writes them or the weights then, so they can be loaded before
  // grid_dependency_wait().
  auto& extra_storage = *reinterpret_cast<ExtraSharedStorage<TileN>*>(static_cast<char*>(ptx::get_shared_memory()) +
                                                                      params.stage_count * Tile::stage_bytes);
  if (const int column = ptx::get_thread_index(); params.conv.epilogue.scales && column < TileN) {
    const bool is_valid = origin.filter + column < weights.filter_count;
    const int channel = origin.group * weights.filter_count + origin.filter + column;
    extra_storage.scales[column] = is_valid ? params.conv.epilogue.scales[channel] : 0;
    extra_storage.biases[column] = is_valid ? params.conv.epilogue.biases[channel] : 0;
  }

  Tile tile;
  if (ptx::has_wgmma() && params.use_tma) {
    run_conv_tma_mainloop(tile, params, phase_index, origin, k_tile_count, extra_storage.barriers);
  } else {
    run_conv_mainloop(tile, params, im2col, origin, k_tile_count);
  }
  if (ptx::get_grid_dim().y > 1 && !finish_split_k(tile, params, extra_storage.arrival_count)) return;
  if (params.compute_bn_stats) {
    store_with_bn_stats(tile, params, origin);
  } else {
    run_epilogue(tile, params, im2col, origin, extra_storage);
  }
}

}  // namespace

bool launch_tensor_core_conv(LaunchContext& context, const ConvOperands& conv, std::span<const ConvPhase> phases,
                             const GemmConfig& config, float* partial_sums, ReductionWorkspace reduction,
                             bool compute_bn_stats) {
  const PackedWeights& weights = conv.weights;
  check_dtype(conv.input.dtype, DataType::f16);
  check_dtype(weights.dtype, DataType::f16);
  const bool is_vectorized = is_vectorizable(conv.output) && is_vectorizable(conv.epilogue.residual) &&
                             weights.filter_count % channels_per_vector == 0;
  const int n_tile_count = ceil_div(weights.filter_count, config.tile_n);
  for (; !phases.empty(); phases = phases.subspan(min<std::size_t>(phases.size(), max_phases_per_launch))) {
    const int phase_count = min(static_cast<int>(phases.size()), max_phases_per_launch);
    TensorCoreConvParams params{
        .conv = conv,
        .n_tile_divmod = FastDivmod(n_tile_count),
        .phase_divmod = FastDivmod(phase_count),
        .stage_count = config.stage_count,
        // 2 bytes per element, rounded down to the multiple of 16 bytes that prefetch_l2() requires.
        .prefetch_bytes_per_block = weights.get_element_count() * 2 / (16 * prefetch_block_count) * 16,
        .partial_sums = partial_sums,
        .reduction = reduction,
        .use_tma = config.use_tma,
        .compute_bn_stats = compute_bn_stats && is_vectorized,
        .is_vectorized = is_vectorized,
        .overflow_monitor = context.overflow_monitor};
    int max_pixel_count = 0;
    int k_tile_count = 1;
    for (int i = 0; i < phase_count; ++i) {
      params.phase_im2col[i] = Im2colIndexer(conv, phases[i]);
      if (params.use_tma)
        params.input_descriptors[i] = make_im2col_descriptor(context, conv.input, phases[i], config.tile_m);
      max_pixel_count = max(max_pixel_count, params.phase_im2col[i].pixel_count);
      k_tile_count = max(k_tile_count, ceil_div(params.phase_im2col[i].patch_size, tile_k));
    }
    if (params.use_tma) params.weight_descriptor = make_weight_descriptor(context, weights, config.tile_n);
    params.k_tiles_per_split = ceil_div(k_tile_count, config.split_k);
    dispatch_tile_shape(config, [&]<int TileM, int TileN>() {
      launch_kernel(context, "tensor-core convolution", tensor_core_conv_kernel<TileM, TileN>,
                    {.grid_dim = dim3(ceil_div(max_pixel_count, TileM) * phase_count * n_tile_count,
                                      ceil_div(k_tile_count, params.k_tiles_per_split), weights.group_count),
                     .thread_count = 2 * TileM,
                     .shared_bytes = config.stage_count * get_stage_bytes(TileM, TileN) +
                                     static_cast<int>(sizeof(ExtraSharedStorage<TileN>))},
                    params);
    });
  }
  return compute_bn_stats && is_vectorized;
}

}  // namespace nightjar::cuda
