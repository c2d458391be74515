// Convolution as implicit GEMM in FP32.

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/fp32_tile.cuh"
#include "backend/cuda/kernels/im2col_indexer.cuh"
#include "backend/cuda/kernels/launch.cuh"

namespace nightjar::cuda {
namespace {

NIGHTJAR_DEVICE void copy_input_to_shared(float* destination, const Tensor& input, const PixelCoord& window_origin,
                                          const PatchCoord& patch_coord, int first_channel) {
  const int y = window_origin.y + patch_coord.dy;
  const int x = window_origin.x + patch_coord.dx;
  copy_floats_to_shared(
      destination, input.data, input.dtype,
      input.get_pixel_index(window_origin.batch_index, y, x) * input.pixel_stride + first_channel + patch_coord.channel,
      input.contains(y, x) ? patch_coord.remaining_channels : 0);
}

/// Forward or dgrad on NHWC tensors, with weights [group, filter, kernel index, channel]. M is output pixels, N is
/// filters, K is kernel area x channels. A block computes one tile. Grid: x is the M tile, y the N tile, z the group.
template <class Tile>
NIGHTJAR_KERNEL(Tile::thread_count) fp32_conv_kernel(ConvOperands conv, Im2colIndexer im2col,
                                                     OverflowMonitor overflow_monitor) {
  ptx::grid_dependency_wait();
  constexpr int vectors_per_smem_row = Tile::k_per_stage / Tile::floats_per_vector;
  constexpr int smem_rows_per_pass = Tile::thread_count / vectors_per_smem_row;  // when each thread copies one vector
  const PackedWeights& weights = conv.weights;
  const int first_pixel = static_cast<int>(ptx::get_block_index().x) * Tile::tile_m;
  const int first_filter = static_cast<int>(ptx::get_block_index().y) * Tile::tile_n;
  const int group = static_cast<int>(ptx::get_block_index().z);
  const int smem_row = ptx::get_thread_index() / vectors_per_smem_row;
  const int smem_column = ptx::get_thread_index() % vectors_per_smem_row * Tile::floats_per_vector;

  PixelCoord window_origins[Tile::tile_m / smem_rows_per_pass];
  NIGHTJAR_UNROLL for (int i = 0; i < Tile::tile_m / smem_rows_per_pass; ++i) window_origins[i] =
      im2col.get_window_origin(first_pixel + smem_row + i * smem_rows_per_pass);

  Tile tile;
  tile.run_mainloop(ceil_div(im2col.patch_size, Tile::k_per_stage), [&](int k_tile, float* a, float* b) {
    const PatchCoord patch_coord = im2col.get_patch_coord(k_tile * Tile::k_per_stage + smem_column);
    NIGHTJAR_UNROLL for (int i = 0; i < Tile::tile_m / smem_rows_per_pass; ++i)
        copy_input_to_shared(a + (smem_row + i * smem_rows_per_pass) * Tile::a_stride + smem_column, conv.input,
                             window_origins[i], patch_coord, group * weights.channel_count);
    NIGHTJAR_UNROLL for (int i = 0; i < Tile::tile_n / smem_rows_per_pass; ++i) {
      const int filter = first_filter + smem_row + i * smem_rows_per_pass;
      copy_floats_to_shared(b + (smem_row + i * smem_rows_per_pass) * Tile::b_stride + smem_column, weights.data,
                            weights.dtype,
                            weights.get_offset(group, filter, patch_coord.kernel_index, patch_coord.channel),
                            filter < weights.filter_count ? round_up(patch_coord.remaining_channels, 4) : 0);
    }
  });
  tile.for_each_result([&](int row, int column, const ChannelVector& accumulators) {
    const int filter = first_filter + column;
    if (first_pixel + row >= im2col.pixel_count || filter >= weights.filter_count) return;
    apply_epilogue_and_store(accumulators, conv.epilogue, conv.output,
                             im2col.get_output_pixel(first_pixel + row, conv.output),
                             group * weights.filter_count + filter,
                             min(int{channels_per_vector}, weights.filter_count - filter), overflow_monitor);
  });
}

/// wgrad on NHWC tensors. M is filters, N is kernel area x input channels, K is output pixels. A block computes one
/// tile of partial_sums [split, group, filter, patch_size]. Grid: x is (K split, N tile) with the last fastest, y the M
/// tile, z the group.
template <class Tile>
NIGHTJAR_KERNEL(Tile::thread_count) fp32_wgrad_kernel(ConvOperands conv, Im2colIndexer im2col, int k_tiles_per_split,
                                                      float* partial_sums) {
  ptx::grid_dependency_wait();
  static_assert(Tile::tile_m == Tile::tile_n);
  constexpr int vectors_per_smem_row = Tile::tile_m / Tile::floats_per_vector;  // a row holds one pixel
  constexpr int smem_rows_per_pass = Tile::thread_count / vectors_per_smem_row;
  const PackedWeights& weights = conv.weights;
  const Tensor& grad_output = conv.output;
  const int n_tile_count = ceil_div(im2col.patch_size, Tile::tile_n);
  const int split = static_cast<int>(ptx::get_block_index().x) / n_tile_count;
  const int first_patch_index = static_cast<int>(ptx::get_block_index().x) % n_tile_count * Tile::tile_n;
  const int first_filter = static_cast<int>(ptx::get_block_index().y) * Tile::tile_m;
  const int group = static_cast<int>(ptx::get_block_index().z);
  const int smem_column = ptx::get_thread_index() % vectors_per_smem_row * Tile::floats_per_vector;
  const PatchCoord patch_coord = im2col.get_patch_coord(first_patch_index + smem_column);
  const int first_k_tile = split * k_tiles_per_split;

  Tile tile;
  tile.run_mainloop(
      min(k_tiles_per_split, ceil_div(im2col.pixel_count, Tile::k_per_stage) - first_k_tile),
      [&](int k_tile, float* a, float* b) {
        NIGHTJAR_UNROLL for (int i = 0; i < Tile::k_per_stage / smem_rows_per_pass; ++i) {
          const int smem_row = ptx::get_thread_index() / vectors_per_smem_row + i * smem_rows_per_pass;
          const int pixel = (first_k_tile + k_tile) * Tile::k_per_stage + smem_row;
          copy_floats_to_shared(
              a + smem_row * Tile::a_stride + smem_column, grad_output.data, grad_output.dtype,
              Index{pixel} * grad_output.pixel_stride + group * weights.filter_count + first_filter + smem_column,
              pixel < im2col.pixel_count ? weights.filter_count - first_filter - smem_column : 0);
          copy_input_to_shared(b + smem_row * Tile::b_stride + smem_column, conv.input, im2col.get_window_origin(pixel),
                               patch_coord, group * weights.channel_count);
        }
      });
  const Tensor partial_grad_weight{.data = partial_sums + split * weights.get_element_count(),
                                   .c = im2col.patch_size,
                                   .pixel_stride = im2col.patch_size};
  tile.for_each_result([&](int row, int column, const ChannelVector& accumulators) {
    if (first_filter + row < weights.filter_count && first_patch_index + column < im2col.patch_size)
      accumulators.store(partial_grad_weight, Index{group} * weights.filter_count + first_filter + row,
                         first_patch_index + column);
  });
}

/// Returns false without launching if there would be fewer blocks than SMs, unless `force` is set.
template <class Tile>
bool try_launch_conv(LaunchContext& context, const ConvOperands& conv, const Im2colIndexer& im2col, bool force) {
  const dim3 grid_dim(ceil_div(im2col.pixel_count, Tile::tile_m), ceil_div(conv.weights.filter_count, Tile::tile_n),
                      conv.weights.group_count);
  if (!force && Index{grid_dim.x} * grid_dim.y * grid_dim.z < context.sm_count) return false;
  launch_kernel(context, "FP32 convolution", fp32_conv_kernel<Tile>,
                {.grid_dim = grid_dim, .thread_count = Tile::thread_count, .shared_bytes = Tile::shared_bytes}, conv,
                im2col, context.overflow_monitor);
  return true;
}

template <class Tile>
int launch_wgrad(LaunchContext& context, const ConvOperands& conv, const Im2colIndexer& im2col,
                 PartialSumBuffer partial_sums) {
  const PackedWeights& weights = conv.weights;
  const int n_tile_count = ceil_div(im2col.patch_size, Tile::tile_n);
  const int m_tile_count = ceil_div(weights.filter_count, Tile::tile_m);
  const int k_tile_count = ceil_div(im2col.pixel_count, Tile::k_per_stage);
  // Enough splits for four blocks per SM, with at least four K tiles each to amortize storing the partial sums.
  const auto target_split_count =
      ceil_div<Index>(4 * context.sm_count, Index{n_tile_count} * m_tile_count * weights.group_count);
  const int k_tiles_per_split =
      max(4, ceil_div(k_tile_count,
                      static_cast<int>(min(target_split_count, partial_sums.capacity / weights.get_element_count()))));
  const int split_count = ceil_div(k_tile_count, k_tiles_per_split);
  launch_kernel(context, "FP32 weight gradient", fp32_wgrad_kernel<Tile>,
                {.grid_dim = dim3(n_tile_count * split_count, m_tile_count, weights.group_count),
                 .thread_count = Tile::thread_count,
                 .shared_bytes = Tile::shared_bytes},
                conv, im2col, k_tiles_per_split, partial_sums.data);
  return split_count;
}

}  // namespace

void launch_fp32_conv(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase) {
  const Im2colIndexer im2col(conv, phase);
  const int filter_count = conv.weights.filter_count;
  // Uses the largest tile that `filter_count` needs and that still gives every SM a block.
  using Tile128x32 = Fp32Tile<false, 4, 1, 2>;
  using Tile128x128 = Fp32Tile<false, 2, 4, 4>;
  using Tile128x64 = Fp32Tile<false, 2, 2, 4>;
  using Tile64x64 = Fp32Tile<false, 2, 2, 2>;
  if (filter_count <= 32 && try_launch_conv<Tile128x32>(context, conv, im2col, /*force=*/true)) return;
  if (filter_count > 64 && try_launch_conv<Tile128x128>(context, conv, im2col, /*force=*/false)) return;
  if (!try_launch_conv<Tile128x64>(context, conv, im2col, /*force=*/false))
    try_launch_conv<Tile64x64>(context, conv, im2col, /*force=*/true);
}

int launch_fp32_wgrad(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase,
                      PartialSumBuffer partial_sums) {
  const Im2colIndexer im2col(conv, phase);
  using Tile128x128 = Fp32Tile<true, 2, 4, 4>;
  using Tile64x64 = Fp32Tile<true, 2, 2, 2>;
  if (conv.weights.filter_count > 64 && im2col.patch_size > 64)
    return launch_wgrad<Tile128x128>(context, conv, im2col, partial_sums);
  return launch_wgrad<Tile64x64>(context, conv, im2col, partial_sums);
}

}  // namespace nightjar::cuda
