#pragma once

// One thread block's tile of an FP32 GEMM, C [M, N] = A [M, K] x B [K, N]. Operands pass through shared memory one K
// tile at a time, and the accumulators stay in registers.

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {

/// Starts copying up to four of `element_count` elements to 16 bytes of shared memory, as FP32. Zero-fills the rest.
NIGHTJAR_DEVICE void copy_floats_to_shared(float* destination, const void* data, DataType dtype, Index offset,
                                           int element_count) {
  if (element_count <= 0) {
    *reinterpret_cast<Uint4*>(destination) = Uint4{};
    return;
  }
  const char* source = static_cast<const char*>(data) + offset * get_dtype_size(dtype);
  if (dtype != DataType::f32 || element_count < 4 || !is_aligned(source)) {
    NIGHTJAR_NO_UNROLL for (int i = 0; i < 4; ++i) destination[i] =
        i < element_count ? load_element(data, dtype, offset + i) : 0;
  } else if (ptx::get_architecture() >= 800) {
    ptx::cp_async(destination, source, sizeof(Uint4));
  } else {
    *reinterpret_cast<Uint4*>(destination) = *reinterpret_cast<const Uint4*>(source);
  }
}

/// WarpCountM x WarpCountN warps, each of which computes SubtileCount subtiles of 16 rows x 32 columns.
/// A stage holds A as [M, K] and B as [N, K], or with MnMajor as [K, M] and [K, N].
template <bool MnMajor, int WarpCountM, int WarpCountN, int SubtileCount>
class Fp32Tile {
 public:
  static constexpr int thread_count = 32 * WarpCountM * WarpCountN;
  static constexpr int tile_m = WarpCountM * SubtileCount * 16, tile_n = WarpCountN * 32;
  static constexpr int floats_per_vector = sizeof(Uint4) / sizeof(float);
  static constexpr int k_per_stage = 4 * floats_per_vector;
  // Each row is padded by one vector to avoid shared-memory bank conflicts.
  static constexpr int a_stride = (MnMajor ? tile_m : k_per_stage) + floats_per_vector,
                       b_stride = (MnMajor ? tile_n : k_per_stage) + floats_per_vector;
  static constexpr int a_size = (MnMajor ? k_per_stage : tile_m) * a_stride,
                       b_size = (MnMajor ? k_per_stage : tile_n) * b_stride;
  static constexpr int stage_count = 2;       // fits the 48 KiB of shared memory of the oldest GPUs
  static constexpr int epilogue_stride = 40;  // a subtile's 32 columns, padded to avoid bank conflicts
  static constexpr int shared_bytes = max<int>(stage_count * (a_size + b_size) * sizeof(float),
                                               thread_count / 32 * 16 * epilogue_stride * sizeof(float));

  /// Accumulates `k_tile_count` K tiles. load_stage(k_tile, a, b) must start loading that tile's operands with
  /// copy_floats_to_shared().
  template <class LoadStage>
  NIGHTJAR_DEVICE void run_mainloop(int k_tile_count, const LoadStage& load_stage) {
    auto* shared = static_cast<float*>(ptx::get_shared_memory());
    const auto get_stage = [&](int k_tile) { return shared + k_tile % stage_count * (a_size + b_size); };
    // Iterations with k_tile < 0 only load. Empty cp.async groups are committed too, so that the number of pending
    // groups is the same in every iteration.
    NIGHTJAR_NO_UNROLL for (int k_tile = 1 - stage_count; k_tile < k_tile_count; ++k_tile) {
      if (ptx::get_architecture() >= 800) ptx::cp_async_wait<stage_count - 2>();
      ptx::sync_threads();  // k_tile's operands are loaded, and the previous stage is free
      if (const int prefetch_k_tile = k_tile + stage_count - 1; prefetch_k_tile < k_tile_count)
        load_stage(prefetch_k_tile, get_stage(prefetch_k_tile), get_stage(prefetch_k_tile) + a_size);
      if (ptx::get_architecture() >= 800) ptx::cp_async_commit();
      if (k_tile >= 0) multiply_stage(get_stage(k_tile), get_stage(k_tile) + a_size);
    }
  }

  /// Calls consume(row, column, vector) for the accumulators, eight columns at a time. They are exchanged through
  /// shared memory, which turns each thread's column pairs into contiguous vectors.
  template <class Consume>
  NIGHTJAR_DEVICE void for_each_result(const Consume& consume) const {
    ptx::sync_threads();
    float* epilogue_buffer =
        static_cast<float*>(ptx::get_shared_memory()) + ptx::get_thread_index() / 32 * 16 * epilogue_stride;
    NIGHTJAR_NO_UNROLL for (int current_subtile = 0; current_subtile < SubtileCount; ++current_subtile) {
      for_each_accumulator([&](int subtile, int fragment, int i) {
        if (subtile == current_subtile)
          epilogue_buffer[get_accumulator_row(i) * epilogue_stride + get_accumulator_column(fragment, i)] =
              accumulators_[subtile][fragment][i];
      });
      ptx::sync_warp();
      NIGHTJAR_NO_UNROLL for (int row = get_lane_index() / 4; row < 16; row += 8) {
        const int column = get_lane_index() % 4 * channels_per_vector;
        consume(
            get_warp_row() + current_subtile * 16 + row, get_warp_column() + column,
            ChannelVector::load(epilogue_buffer, DataType::f32, row * epilogue_stride + column, channels_per_vector));
      }
      ptx::sync_warp();
    }
  }

 private:
  NIGHTJAR_DEVICE static int get_lane_index() { return ptx::get_thread_index() % 32; }
  NIGHTJAR_DEVICE static int get_warp_row() { return ptx::get_thread_index() / 32 / WarpCountN * SubtileCount * 16; }
  NIGHTJAR_DEVICE static int get_warp_column() { return ptx::get_thread_index() / 32 % WarpCountN * 32; }
  /// The position of a fragment's accumulator i within a subtile.
  NIGHTJAR_DEVICE static int get_accumulator_row(int i) { return get_lane_index() / 4 + i / 2 * 8; }
  NIGHTJAR_DEVICE static int get_accumulator_column(int fragment, int i) {
    return fragment * 8 + get_lane_index() % 4 * 2 + i % 2;
  }
  NIGHTJAR_DEVICE static int get_smem_offset(int mn, int k, int stride) {
    return MnMajor ? k * stride + mn : mn * stride + k;
  }

  template <class Body>
  NIGHTJAR_DEVICE static void for_each_accumulator(const Body& body) {
    NIGHTJAR_UNROLL for (int subtile = 0; subtile < SubtileCount; ++subtile) {
      NIGHTJAR_UNROLL for (int fragment = 0; fragment < 4; ++fragment) {
        NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) body(subtile, fragment, i);
      }
    }
  }

  /// Loads four consecutive K values of row or column `mn`.
  NIGHTJAR_DEVICE static void load_fragment(float (&destination)[4], const float* operand, int mn, int first_k,
                                            int stride) {
    if constexpr (MnMajor) {
      NIGHTJAR_UNROLL for (int k = 0; k < 4; ++k) destination[k] = operand[get_smem_offset(mn, first_k + k, stride)];
    } else {
      load_uint4(operand + get_smem_offset(mn, first_k, stride), destination);
    }
  }

  /// A thread accumulates 2 * SubtileCount rows (r) x 8 columns (c), four K values at a time.
  NIGHTJAR_DEVICE void multiply_stage(const float* a, const float* b) {
    NIGHTJAR_NO_UNROLL for (int first_k = 0; first_k < k_per_stage; first_k += 4) {
      float b_fragments[8][4];
      NIGHTJAR_UNROLL for (int c = 0; c < 8; ++c)
          load_fragment(b_fragments[c], b, get_warp_column() + get_accumulator_column(c / 2, c), first_k, b_stride);
      NIGHTJAR_UNROLL for (int r = 0; r < 2 * SubtileCount; ++r) {
        float a_fragment[4];
        load_fragment(a_fragment, a, get_warp_row() + r / 2 * 16 + get_accumulator_row(r % 2 * 2), first_k, a_stride);
        NIGHTJAR_UNROLL for (int k = 0; k < 4; ++k) {
          NIGHTJAR_UNROLL for (int c = 0; c < 8; ++c) accumulators_[r / 2][c / 2][r % 2 * 2 + c % 2] +=
              a_fragment[k] * b_fragments[c][k];
        }
      }
    }
  }

  float accumulators_[SubtileCount][4][4] = {};
};

}  // namespace nightjar::cuda
