#pragma once

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/launch.cuh"

namespace nightjar::cuda {

/// Maps threads to the elements of an NHWC tensor. Each thread owns one vector of eight channels and strides over the
/// pixels, so it loads per-channel parameters once and accesses are coalesced. A thread block covers block_height_
/// pixels x block_width_ vectors at a time. Grid: x splits the pixels, y the channels.
class ChannelThreadMap {
 public:
  /// Uses about `max_block_count` blocks, or fewer if a thread would get fewer than `min_pixels_per_thread` pixels.
  ChannelThreadMap(Index pixel_count, int channel_count, Index max_block_count, int min_pixels_per_thread = 1)
      : pixel_count_(static_cast<int>(pixel_count)),
        vector_count_(ceil_div(channel_count, channels_per_vector)),
        // 8 FP16 vectors are one 128-byte cache line. Other counts are divided evenly into widths of at most 32.
        block_width_(vector_count_ % 8 == 0 ? 8 : ceil_div(vector_count_, ceil_div(vector_count_, 32))),
        block_height_(threads_per_block / block_width_),
        split_count_(
            static_cast<int>(max<Index>(min(ceil_div<Index>(pixel_count, Index{block_height_} * min_pixels_per_thread),
                                            max_block_count / ceil_div(vector_count_, block_width_)),
                                        1))),
        block_width_divmod_(block_width_) {}

  ChannelThreadMap(const LaunchContext& context, Index pixel_count, int channel_count)
      : ChannelThreadMap(pixel_count, channel_count, Index{default_blocks_per_sm} * context.sm_count) {}

  /// The number of blocks along the pixel axis.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_split_count() const { return split_count_; }
  /// Reserves shared memory for `shared_vectors_per_thread` ChannelVectors per thread.
  [[nodiscard]] KernelLaunchConfig get_launch_config(int grid_z = 1, int shared_vectors_per_thread = 0) const {
    return {.grid_dim = dim3(split_count_, ceil_div(vector_count_, block_width_), grid_z),
            .shared_bytes = shared_vectors_per_thread * threads_per_block * static_cast<int>(sizeof(ChannelVector))};
  }

  /// The channels that one block covers: at most threads_per_block.
  [[nodiscard]] NIGHTJAR_DEVICE int get_block_channel_count() const { return block_width_ * channels_per_vector; }
  [[nodiscard]] NIGHTJAR_DEVICE int get_block_first_channel() const {
    return static_cast<int>(ptx::get_block_index().y) * get_block_channel_count();
  }
  /// This thread's first channel, relative to get_block_first_channel().
  [[nodiscard]] NIGHTJAR_DEVICE int get_channel_in_block() const {
    int row = ptx::get_thread_index();
    return block_width_divmod_.divmod(row) * channels_per_vector;
  }
  [[nodiscard]] NIGHTJAR_DEVICE int get_channel() const { return get_block_first_channel() + get_channel_in_block(); }

  /// Calls consume(pixel, load(pixel)) for this thread's pixels, with UnrollCount loads in flight at a time. `reverse`
  /// starts at the last pixel, which is still in the L2 cache after a kernel that iterated in ascending order.
  template <int UnrollCount, class Load, class Consume>
  NIGHTJAR_DEVICE void for_each_loaded_pixel(bool reverse, const Load& load, const Consume& consume) const {
    int row = ptx::get_thread_index();
    block_width_divmod_.divmod(row);
    if (row >= block_height_ || get_channel() >= vector_count_ * channels_per_vector) return;
    const int pixel_stride = split_count_ * block_height_;
    const auto to_pixel = [&](int index) { return reverse ? pixel_count_ - 1 - index : index; };
    NIGHTJAR_NO_UNROLL for (int first_index = static_cast<int>(ptx::get_block_index().x) * block_height_ + row;
                            first_index < pixel_count_; first_index += UnrollCount * pixel_stride) {
      decltype(load(0)) loaded[UnrollCount] = {};
      NIGHTJAR_UNROLL for (int i = 0; i < UnrollCount; ++i) if (first_index + i * pixel_stride < pixel_count_)
          loaded[i] = load(to_pixel(first_index + i * pixel_stride));
      NIGHTJAR_UNROLL for (int i = 0; i < UnrollCount; ++i) if (first_index + i * pixel_stride < pixel_count_)
          consume(to_pixel(first_index + i * pixel_stride), loaded[i]);
    }
  }

  /// Calls body(pixel) for this thread's pixels.
  template <class Body>
  NIGHTJAR_DEVICE void for_each_pixel(const Body& body) const {
    for_each_loaded_pixel<1>(/*reverse=*/false, [](int pixel) { return pixel; },
                             [&](int pixel, int /*loaded*/) { body(pixel); });
  }

  /// Sums each of `thread_sums` over the block in a fixed order, and calls consume(sum_index, channel, total) for each
  /// channel, including the padding of the last vector. All threads must call it. It needs SumCount ChannelVectors of
  /// shared memory per thread.
  template <int SumCount, class Consume>
  NIGHTJAR_DEVICE void reduce_block(const ChannelVector (&thread_sums)[SumCount], const Consume& consume) const {
    auto* shared = static_cast<float*>(ptx::get_shared_memory());
    constexpr int floats_per_sum = threads_per_block * channels_per_vector;
    ptx::sync_threads();
    NIGHTJAR_UNROLL for (int sum_index = 0; sum_index < SumCount; ++sum_index) {
      store_uint4(thread_sums[sum_index].values,
                  shared + sum_index * floats_per_sum + ptx::get_thread_index() * channels_per_vector);
      store_uint4(thread_sums[sum_index].values + 4,
                  shared + sum_index * floats_per_sum + ptx::get_thread_index() * channels_per_vector + 4);
    }
    ptx::sync_threads();
    for (int index = ptx::get_thread_index(); index < SumCount * get_block_channel_count();
         index += threads_per_block) {
      const int sum_index = index / get_block_channel_count();
      const int channel_in_block = index % get_block_channel_count();
      float total = 0;
      for (int row = 0; row < block_height_; ++row)
        total += shared[sum_index * floats_per_sum + row * get_block_channel_count() + channel_in_block];
      if (get_block_first_channel() + channel_in_block < vector_count_ * channels_per_vector)
        consume(sum_index, get_block_first_channel() + channel_in_block, total);
    }
  }

 private:
  static constexpr int default_blocks_per_sm = 8;

  int pixel_count_, vector_count_, block_width_, block_height_, split_count_;
  FastDivmod block_width_divmod_;
};

}  // namespace nightjar::cuda
