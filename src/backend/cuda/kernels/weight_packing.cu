// Conversion between Darknet's weight layout, [filter, channel, kernel y, kernel x], and the packed layouts.

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {
namespace {

/// A thread packs one vector at a time. Consecutive threads take a segment of vectors along the innermost packed axis,
/// then the same segment at the next kernel index. This keeps a warp's reads and writes local in either layout.
constexpr int vectors_per_segment = 4, vectors_per_block = 4 * threads_per_block;

struct PackingExtents {
  // The inner axis is the padded one of channels and filters, and the outer axis is the other.
  int inner_size, outer_size, segment_count;  // segment_count is along the inner axis

  NIGHTJAR_HOST_DEVICE explicit PackingExtents(const PackedWeights& packed)
      : inner_size(packed.layout == PackedLayout::channels_last ? packed.channel_count : packed.filter_count),
        outer_size(packed.layout == PackedLayout::channels_last ? packed.filter_count : packed.channel_count),
        segment_count(ceil_div(inner_size, vectors_per_segment * channels_per_vector)) {}
};

NIGHTJAR_DEVICE void pack_block(const WeightPackParams& pack_params, int block_index) {
  const PackedWeights& packed = pack_params.packed;
  const PackingExtents extents(packed);
  const bool is_channels_last = packed.layout == PackedLayout::channels_last;
  const Index inner_stride = is_channels_last ? pack_params.channel_stride : pack_params.filter_stride;
  NIGHTJAR_UNROLL for (int vector_offset = 0; vector_offset < vectors_per_block; vector_offset += threads_per_block) {
    // Decomposes the linear vector index into [group, segment, outer_index, kernel_index, vector_in_segment].
    unsigned quotient = block_index * vectors_per_block + vector_offset + ptx::get_thread_index();
    const auto divmod = [&](unsigned divisor) {
      const unsigned dividend = quotient;
      quotient /= divisor;
      return static_cast<int>(dividend - quotient * divisor);
    };
    const int vector_in_segment = divmod(vectors_per_segment);
    const int kernel_index = divmod(packed.kernel_area);
    const int outer_index = divmod(extents.outer_size);
    const int inner_index =
        (divmod(extents.segment_count) * vectors_per_segment + vector_in_segment) * channels_per_vector;
    const int group = static_cast<int>(quotient);
    if (group >= packed.group_count || inner_index >= extents.inner_size) continue;
    const int filter = is_channels_last ? outer_index : inner_index;
    const int channel = is_channels_last ? inner_index : outer_index;
    const Index source_offset = group * pack_params.group_stride + filter * pack_params.filter_stride +
                                channel * pack_params.channel_stride + kernel_index;
    ChannelVector values;
    for_each_channel([&](int i) {
      values[i] = pack_params.source && inner_index + i < extents.inner_size
                      ? pack_params.source[source_offset + i * inner_stride]
                      : 0;
    });
    // With pixel_stride 1, the pixel index is an element offset.
    values.store({.data = packed.data, .dtype = packed.dtype, .c = channels_per_vector, .pixel_stride = 1},
                 packed.get_offset(group, filter, kernel_index, channel), 0);
  }
}

/// Each block packs vectors_per_block vectors of one convolution.
NIGHTJAR_KERNEL(threads_per_block) pack_weights_kernel(WeightPackParams pack_params) {
  ptx::grid_dependency_wait();
  pack_block(pack_params, static_cast<int>(ptx::get_block_index().x));
}

/// Each block finds its entry of `table` by binary search on first_block, and packs vectors_per_block vectors of it.
NIGHTJAR_KERNEL(threads_per_block) pack_weight_table_kernel(const WeightPackParams* table, int entry_count) {
  ptx::grid_dependency_wait();
  const int block_index = static_cast<int>(ptx::get_block_index().x);
  for (; entry_count > 1; entry_count -= entry_count / 2)
    if (table[entry_count / 2].first_block <= block_index) table += entry_count / 2;
  const WeightPackParams entry = *table;
  pack_block(entry, block_index - entry.first_block);
}

struct WgradReductionParams {
  PackedWeights packed;
  FastDivmod kernel_area_divmod, channel_divmod, filter_divmod;
  int weight_count, split_count;
  int weights_per_block;  // the remaining threads of a block divide each weight's splits among them
  float* grad_weight;
};

/// Reduces the partial gradients [split, packed layout] in a fixed order, and adds them to `grad_weight` in Darknet's
/// layout. Each block handles weights_per_block consecutive weights.
NIGHTJAR_KERNEL(threads_per_block) wgrad_reduction_kernel(WgradReductionParams params) {
  ptx::grid_dependency_wait();
  const PackedWeights& packed = params.packed;
  const int threads_per_weight = threads_per_block / params.weights_per_block;
  const int thread_rank = ptx::get_thread_index() / params.weights_per_block;
  const int index = static_cast<int>(ptx::get_block_index().x) * params.weights_per_block +
                    ptx::get_thread_index() % params.weights_per_block;
  const bool writes_result = thread_rank == 0 && index < params.weight_count;
  float total = writes_result ? params.grad_weight[index] : 0;
  if (index < params.weight_count) {
    int group = index;
    const int kernel_index = params.kernel_area_divmod.divmod(group);
    const int channel = params.channel_divmod.divmod(group);
    const int filter = params.filter_divmod.divmod(group);
    const Index packed_offset = packed.get_offset(group, filter, kernel_index, channel);
    const Index split_stride = packed.get_element_count();
    for (int split = thread_rank; split < params.split_count; split += threads_per_weight)
      total += static_cast<const float*>(packed.data)[split * split_stride + packed_offset];
  }
  if (threads_per_weight > 1) {
    auto* shared = static_cast<float*>(ptx::get_shared_memory());
    shared[ptx::get_thread_index()] = total;
    ptx::sync_threads();
    for (int other_rank = 1; writes_result && other_rank < threads_per_weight; ++other_rank)
      total += shared[other_rank * params.weights_per_block + ptx::get_thread_index()];
  }
  if (writes_result) params.grad_weight[index] = total;
}

}  // namespace

int get_packing_block_count(const PackedWeights& packed) {
  const PackingExtents extents(packed);
  return static_cast<int>(ceil_div<Index>(
      Index{packed.group_count} * extents.segment_count * extents.outer_size * packed.kernel_area * vectors_per_segment,
      vectors_per_block));
}

void launch_weight_packing(LaunchContext& context, const WeightPackParams& pack_params) {
  launch_kernel(context, "weight packing", pack_weights_kernel,
                {.grid_dim = dim3(get_packing_block_count(pack_params.packed))}, pack_params);
}

void launch_weight_packing(LaunchContext& context, const WeightPackParams* table, int entry_count, int block_count) {
  launch_kernel(context, "weight packing", pack_weight_table_kernel, {.grid_dim = dim3(block_count)}, table,
                entry_count);
}

void launch_wgrad_reduction(LaunchContext& context, const PackedWeights& packed, int split_count, float* grad_weight) {
  check_dtype(packed.dtype, DataType::f32);
  const int weight_count = packed.group_count * packed.filter_count * packed.channel_count * packed.kernel_area;
  int weights_per_block = threads_per_block;
  // Adds threads per weight while each has more than 8 splits to sum and the grid has fewer than 8 blocks per SM.
  while (weights_per_block > 16 && threads_per_block / weights_per_block * 8 < split_count &&
         weight_count / weights_per_block < 8 * context.sm_count)
    weights_per_block /= 2;
  launch_kernel(
      context, "weight gradient reduction", wgrad_reduction_kernel,
      {.grid_dim = dim3(ceil_div(weight_count, weights_per_block)), .shared_bytes = threads_per_block * sizeof(float)},
      WgradReductionParams{.packed = packed,
                           .kernel_area_divmod = FastDivmod(packed.kernel_area),
                           .channel_divmod = FastDivmod(packed.channel_count),
                           .filter_divmod = FastDivmod(packed.filter_count),
                           .weight_count = weight_count,
                           .split_count = split_count,
                           .weights_per_block = weights_per_block,
                           .grad_weight = grad_weight});
}

}  // namespace nightjar::cuda
