#pragma once

// One thread block's tile of a tensor-core GEMM, C [M, N] = A [M, K] x B [K, N], with FP16 operands. Operands pass
// through a circular buffer of shared-memory stages, and the FP32 accumulators stay in registers. A stage consists of
// rows of 64 FP16 values, in which the index of each 16-byte vector is XORed with the row index mod 8. This is wgmma's
// 128-byte swizzle, which also keeps ldmatrix free of bank conflicts.

#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {

constexpr int smem_row_bytes = tile_k * sizeof(Half), vectors_per_smem_row = smem_row_bytes / sizeof(Uint4);

NIGHTJAR_DEVICE int get_swizzled_offset(int smem_row, int vector_index) {
  return smem_row * smem_row_bytes + (vector_index ^ (smem_row & 7)) * static_cast<int>(sizeof(Uint4));
}

/// Starts copying `half_count` FP16 values, at most eight, to a 16-byte vector of shared memory. Zero-fills the rest.
NIGHTJAR_DEVICE void copy_halves_to_shared(char* destination, const Half* source, int half_count) {
  if (ptx::get_architecture() >= 800) {
    ptx::cp_async(destination, source, 2 * half_count);
    return;
  }
  Uint4 packed{};
  if (half_count > 0) packed = *reinterpret_cast<const Uint4*>(source);
  NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) packed.words[i] &= half_count > 2 * i + 1 ? ~0U
                                                                 : half_count > 2 * i   ? 0xffff
                                                                                        : 0;
  *reinterpret_cast<Uint4*>(destination) = packed;
}

/// Copies all eight values if `is_valid`, else none, which takes fewer instructions. `vector_index` counts from `base`.
NIGHTJAR_DEVICE void copy_vector_to_shared(char* destination, const void* base, int vector_index, bool is_valid) {
  copy_halves_to_shared(destination, reinterpret_cast<const Half*>(static_cast<const Uint4*>(base) + vector_index),
                        is_valid ? channels_per_vector : 0);
}

/// Of every 32 accumulator columns, a thread holds four pairs, eight columns apart. This swaps the pair index (bits
/// 3-4) with the lane index (bits 1-2), so that B loaded in this order gives each thread eight consecutive output
/// columns. The permutation is its own inverse.
NIGHTJAR_DEVICE int permute_column(int column) { return (column & ~30) | (column & 6) << 2 | (column & 24) >> 2; }

NIGHTJAR_DEVICE void mma(float (&accumulators)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  if (ptx::get_architecture() >= 800) {
    ptx::mma_m16n8k16(accumulators, a, b0, b1);
  } else {
    ptx::mma_m16n8k8(accumulators, a[0], a[1], b0);
    ptx::mma_m16n8k8(accumulators, a[2], a[3], b1);
  }
}

/// Calls body<TileM, TileN>() with `config.tile_m` and `config.tile_n` as template arguments.
template <class Body>
void dispatch_tile_shape(const GemmConfig& config, const Body& body) {
  const auto try_shape = [&]<int TileM, int TileN>() {
    if (config.tile_m == TileM && config.tile_n == TileN) body.template operator()<TileM, TileN>();
  };
  try_shape.template operator()<64, 32>();
  try_shape.template operator()<64, 64>();
  try_shape.template operator()<128, 32>();
  try_shape.template operator()<128, 64>();
  try_shape.template operator()<128, 128>();
  try_shape.template operator()<128, 256>();
}

/// By default operands are K-major: a shared-memory row holds tile_k values of one M index of A or one N index of B.
/// With MnMajor, a row holds 64 M or N values of one K index, and a wider operand has several panels of 64 rows.
template <int TileM, int TileN, bool MnMajor>
class TensorCoreTile {
 public:
  static constexpr int thread_count = 2 * TileM;  // one warp for every 16 rows
  /// The shared-memory rows that the block loads when each thread copies one vector.
  static constexpr int smem_rows_per_pass = thread_count / vectors_per_smem_row;
  static constexpr int fragment_count = TileN / 8;  // 16x8 accumulator fragments per warp
  static constexpr int b_offset = TileM * smem_row_bytes,
                       stage_bytes = get_stage_bytes(TileM, MnMajor ? round_up(TileN, 64) : TileN);
  static constexpr int panel_bytes = tile_k * smem_row_bytes;

  /// Accumulates `k_tile_count` K tiles. load_stage(k_tile, stage) must start loading that tile's operands with
  /// copy_halves_to_shared(). With OverlapWgmma, a wgmma stays in flight during the next iteration, which occupies one
  /// more stage and requires at least three. Before sm_80, loads are synchronous and there is one stage.
  template <bool OverlapWgmma, class LoadStage>
  NIGHTJAR_DEVICE void run_mainloop(int k_tile_count, int stage_count, const LoadStage& load_stage) {
    char* shared = static_cast<char*>(ptx::get_shared_memory());
    if (ptx::get_architecture() < 800) {
      NIGHTJAR_NO_UNROLL for (int k_tile = 0; k_tile < k_tile_count; ++k_tile) {
        ptx::sync_threads();
        load_stage(k_tile, shared);
        ptx::sync_threads();
        multiply_stage(shared);
      }
      return;
    }
    const int prefetch_distance = max(stage_count - (OverlapWgmma && ptx::has_wgmma() ? 2 : 1), 1);
    int write_offset = 0;
    int read_offset = 0;
    const auto advance_stage = [&](int& offset) {
      char* stage = shared + offset;
      offset = offset + stage_bytes == stage_count * stage_bytes ? 0 : offset + stage_bytes;
      return stage;
    };
    // Empty cp.async groups are committed too, so that the number of pending groups is the same in every iteration.
    const auto prefetch_k_tile = [&](int k_tile) {
      if (k_tile < k_tile_count) load_stage(k_tile, advance_stage(write_offset));
      ptx::cp_async_commit();
    };
    NIGHTJAR_NO_UNROLL for (int k_tile = 0; k_tile < prefetch_distance; ++k_tile) prefetch_k_tile(k_tile);
    NIGHTJAR_NO_UNROLL for (int k_tile = 0; k_tile < k_tile_count; ++k_tile) {
      wait_for_copies(prefetch_distance - 1);
      if (ptx::has_wgmma()) ptx::fence_proxy_async();
      ptx::sync_threads();  // k_tile's operands are loaded, and the oldest stage is free
      if (ptx::has_wgmma()) start_wgmma(advance_stage(read_offset));
      prefetch_k_tile(k_tile + prefetch_distance);
      if (ptx::has_wgmma()) {
        ptx::wgmma_wait<OverlapWgmma ? 1 : 0>();
      } else {
        multiply_stage(advance_stage(read_offset));
      }
    }
    if (ptx::has_wgmma()) finish_wgmma();
  }

  /// The mainloop with TMA loads. It needs at least three stages, or one per K tile. Issuing a TMA load takes a warp
  /// about as long as an iteration, so each of the first ProducerWarpCount warps issues one: it calls
  /// issue_copy(warp_index, stage, barrier) once per K tile. The last `early_warp_count` of those warps load data that
  /// no kernel writes, so they start before grid_dependency_wait().
  template <int ProducerWarpCount, class IssueCopy>
  NIGHTJAR_DEVICE void run_tma_mainloop(int k_tile_count, int stage_count, std::uint64_t* barriers,
                                        int early_warp_count, const IssueCopy& issue_copy) {
    char* shared = static_cast<char*>(ptx::get_shared_memory());
    const auto load_stage = [&](int stage_index) {
      if (warp_index_ == 0 && ptx::elect_one()) ptx::mbarrier_expect_tx(barriers + stage_index, stage_bytes);
      if (warp_index_ < ProducerWarpCount)
        issue_copy(warp_index_, shared + stage_index * stage_bytes, barriers + stage_index);
    };
    if (ptx::get_thread_index() < stage_count) {
      ptx::mbarrier_init(barriers + ptx::get_thread_index());
      ptx::fence_proxy_async();
    }
    ptx::sync_threads();
    if (warp_index_ < ProducerWarpCount - early_warp_count) ptx::grid_dependency_wait();
    NIGHTJAR_NO_UNROLL for (int stage_index = 0; stage_index < min(k_tile_count, stage_count); ++stage_index)
        load_stage(stage_index);
    if (warp_index_ >= ProducerWarpCount - early_warp_count) ptx::grid_dependency_wait();
    int stage_index = 0;
    int previous_stage_index = 0;
    int parity = 0;
    NIGHTJAR_NO_UNROLL for (int k_tile = 0; k_tile < k_tile_count; ++k_tile) {
      ptx::mbarrier_wait(barriers + stage_index, parity);
      start_wgmma(shared + stage_index * stage_bytes);
      ptx::wgmma_wait<1>();
      if (k_tile > 0 && k_tile - 1 + stage_count < k_tile_count) {
        ptx::sync_threads();  // every warp has finished reading the previous stage
        load_stage(previous_stage_index);
      }
      previous_stage_index = stage_index;
      stage_index = stage_index + 1 == stage_count ? 0 : stage_index + 1;
      parity ^= stage_index == 0 ? 1 : 0;
    }
    finish_wgmma();
  }

  /// Calls consume(row, column, upper_row, lower_row) with this thread's accumulators in `row` and in `row` + 8.
  /// Element i of each vector is in tile column permute_column(column + i).
  template <class Consume>
  NIGHTJAR_DEVICE void for_each_result(const Consume& consume) const {
    NIGHTJAR_NO_UNROLL for (int subtile = 0; subtile < subtile_count; ++subtile) {
      ChannelVector upper_row;
      ChannelVector lower_row;
      for_each_fragment([&](int fragment) {
        if (fragment / 4 != subtile) return;
        NIGHTJAR_UNROLL for (int i = 0; i < 2; ++i) {
          upper_row[fragment % 4 * 2 + i] = accumulators_[fragment][i];
          lower_row[fragment % 4 * 2 + i] = accumulators_[fragment][2 + i];
        }
      });
      consume(get_subtile_row(subtile) + get_lane_index() / 4,
              get_subtile_column(subtile) + get_lane_index() % 4 * channels_per_vector, upper_row, lower_row);
    }
  }

  /// Writes the TileM x TileN accumulators in fragment order, for reduce_split_k().
  NIGHTJAR_DEVICE void store_partial_sums(float* destination) const {
    for_each_fragment([&](int fragment) {
      store_uint4(accumulators_[fragment], destination + (fragment * thread_count + ptx::get_thread_index()) * 4);
    });
  }

  /// Replaces the accumulators with the sum of `split_count` consecutive tiles written by store_partial_sums().
  NIGHTJAR_DEVICE void reduce_split_k(const float* source, int split_count) {
    for_each_fragment([&](int fragment) {
      ptx::load_bypassing_l1(accumulators_[fragment], source + (fragment * thread_count + ptx::get_thread_index()) * 4);
    });
    for (int split = 1; split < split_count; ++split)
      for_each_fragment([&](int fragment) {
        float partial_sums[4];
        ptx::load_bypassing_l1(
            partial_sums, source + split * TileM * TileN + (fragment * thread_count + ptx::get_thread_index()) * 4);
        NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) accumulators_[fragment][i] += partial_sums[i];
      });
  }

 private:
  /// Each warp computes this many subtiles of 16 rows x 32 columns. For wgmma they form one row. For mma they form two,
  /// which needs fewer operand loads.
  static constexpr int subtile_count = TileN / 32;
  NIGHTJAR_DEVICE static int get_subtile_row_count() { return ptx::has_wgmma() || subtile_count == 1 ? 1 : 2; }
  NIGHTJAR_DEVICE static int get_lane_index() { return ptx::get_thread_index() % 32; }
  NIGHTJAR_DEVICE static int get_warp_index() { return ptx::get_thread_index() / 32; }
  NIGHTJAR_DEVICE static int get_subtile_row(int subtile) {
    return (get_warp_index() / get_subtile_row_count() * get_subtile_row_count() + subtile % get_subtile_row_count()) *
           16;
  }
  NIGHTJAR_DEVICE static int get_subtile_column(int subtile) {
    return get_warp_index() % get_subtile_row_count() * (TileN / 2) + subtile / get_subtile_row_count() * 32;
  }

  template <class Body>
  NIGHTJAR_DEVICE static void for_each_fragment(const Body& body) {
    NIGHTJAR_UNROLL for (int fragment = 0; fragment < fragment_count; ++fragment) body(fragment);
  }

  /// cp.async.wait_group takes an immediate, so `max_pending_groups` is rounded down, which is slower but correct.
  NIGHTJAR_DEVICE static void wait_for_copies(int max_pending_groups) {
    if (max_pending_groups < 1) {
      ptx::cp_async_wait<0>();
    } else if (max_pending_groups < 2) {
      ptx::cp_async_wait<1>();
    } else if (max_pending_groups < 4) {
      ptx::cp_async_wait<2>();
    } else {
      ptx::cp_async_wait<4>();
    }
  }

  /// A wgmma matrix descriptor. Its fields are the start address, the panel stride and the stride between groups of
  /// eight rows, all in 16-byte units, and the swizzle mode (1 is the 128-byte swizzle).
  NIGHTJAR_DEVICE static std::uint64_t make_smem_descriptor(unsigned start_address) {
    return std::uint64_t{start_address + ((MnMajor ? panel_bytes >> 4 : 1) << 16)} |
           std::uint64_t{8 * smem_row_bytes >> 4} << 32 | std::uint64_t{1} << 62;
  }

  NIGHTJAR_DEVICE void start_wgmma(const char* stage) {
    // The descriptor has 14 bits for the address. Each warpgroup (four warps) multiplies its own 64 rows of A.
    const unsigned start_address = ptx::to_shared_address(stage) >> 4 & 0x3fff;
    ptx::wgmma_fence();
    NIGHTJAR_UNROLL for (int k = 0; k < tile_k; k += 16) {
      const unsigned address = start_address + (k * (MnMajor ? smem_row_bytes : static_cast<int>(sizeof(Half))) >> 4);
      ptx::wgmma<MnMajor>(accumulators_,
                          make_smem_descriptor(address + (TileM > 64 ? warp_index_ / 4 * (panel_bytes >> 4) : 0)),
                          make_smem_descriptor(address + (b_offset >> 4)));
    }
    ptx::wgmma_commit();
  }

  NIGHTJAR_DEVICE void finish_wgmma() {
    ptx::wgmma_wait<0>();
    for_each_fragment([&](int fragment) {
      NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) ptx::wgmma_fence_operand(accumulators_[fragment][i]);
    });
  }

  /// Loads the 16x16 block at (mn, k) as four 8x8 matrices. For A, M varies fastest among them, as mma requires. For B,
  /// K varies fastest, which gives two fragments.
  template <bool IsA>
  NIGHTJAR_DEVICE static void load_fragments(unsigned (&destination)[4], const char* operand, int mn, int k) {
    const int matrix_index = get_lane_index() / 8;
    mn += 8 * (IsA ? matrix_index % 2 : matrix_index / 2);
    k += 8 * (IsA ? matrix_index / 2 : matrix_index % 2);
    ptx::ldmatrix<MnMajor>(
        destination,
        operand + (MnMajor ? mn / 64 * panel_bytes + get_swizzled_offset(k + get_lane_index() % 8, mn / 8 % 8)
                           : get_swizzled_offset(mn + get_lane_index() % 8, k / 8)));
  }

  NIGHTJAR_DEVICE void multiply_stage(const char* stage) {
    constexpr int subtile_row_count = subtile_count == 1 ? 1 : 2;
    NIGHTJAR_UNROLL for (int k = 0; k < tile_k; k += 16) {
      unsigned a_fragments[subtile_row_count][4];
      NIGHTJAR_UNROLL for (int subtile_row = 0; subtile_row < subtile_row_count; ++subtile_row)
          load_fragments</*IsA=*/true>(a_fragments[subtile_row], stage, get_subtile_row(subtile_row), k);
      NIGHTJAR_UNROLL for (int fragment_pair = 0; fragment_pair < 2 * subtile_count / subtile_row_count;
                           ++fragment_pair) {
        unsigned b_fragments[4];
        load_fragments</*IsA=*/false>(b_fragments, stage + b_offset, get_subtile_column(0) + 16 * fragment_pair, k);
        NIGHTJAR_UNROLL for (int subtile_row = 0; subtile_row < subtile_row_count; ++subtile_row) {
          const int fragment = (fragment_pair / 2 * subtile_row_count + subtile_row) * 4 + fragment_pair % 2 * 2;
          mma(accumulators_[fragment], a_fragments[subtile_row], b_fragments[0], b_fragments[1]);
          mma(accumulators_[fragment + 1], a_fragments[subtile_row], b_fragments[2], b_fragments[3]);
        }
      }
    }
  }

  int warp_index_ = ptx::has_wgmma() ? ptx::make_warp_uniform(get_warp_index()) : 0;
  float accumulators_[fragment_count][4] = {};
};

/// The occupancy target for __launch_bounds__. Without wgmma, operand fragments need registers too.
constexpr int get_min_blocks_per_sm(int tile_m, int tile_n, int architecture) {
  if (tile_m == 64) return 4;
  if (tile_n > (architecture < 800 ? 64 : 128)) return 1;
  return tile_n > 32 || architecture < 900 ? 2 : 3;
}

}  // namespace nightjar::cuda
