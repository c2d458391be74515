#pragma once

#include <array>

namespace nightjar::cpu {

constexpr int cache_line_floats = 16;

/// The block sizes of the FP32 GEMM for one kind of target. Sizes are in floats.
struct BlockSizes {
  int register_count;
  int max_panel_vectors;      // the width of a panel of B
  std::array<int, 4> tile_m;  // the micro-kernel's rows, for panels of 1 to max_panel_vectors vectors
  int max_block_k;            // keeps a panel of B in the smallest L2 cache of the target's CPUs
  int cached_weight_floats;   // the largest B that stays in a core's cache
  int l1_budget_floats;       // for the rows of A and C in one GEMM
  int block_a_floats;         // for the rows of A in one task
  int winograd_block_tiles;   // keeps the transformed input in the L2 cache
};

constexpr BlockSizes avx512_block_sizes{.register_count = 32,
                                        .max_panel_vectors = 4,
                                        .tile_m = {8, 8, 8, 6},
                                        .max_block_k = 1152,
                                        .cached_weight_floats = 32768,
                                        .l1_budget_floats = 3072,
                                        .block_a_floats = 32768,
                                        .winograd_block_tiles = 48};

/// Also for SSE4 and for scalar code.
constexpr BlockSizes avx2_block_sizes{.register_count = 16,
                                      .max_panel_vectors = 2,
                                      .tile_m = {8, 6},
                                      .max_block_k = 1152,
                                      .cached_weight_floats = 32768,
                                      .l1_budget_floats = 3072,
                                      .block_a_floats = 32768,
                                      .winograd_block_tiles = 24};

/// Each row of a tile also holds a register of A. Four Cortex-A72 cores share 1 MiB of L2 cache.
constexpr BlockSizes neon_block_sizes{.register_count = 32,
                                      .max_panel_vectors = 4,
                                      .tile_m = {8, 8, 6, 5},
                                      .max_block_k = 768,
                                      .cached_weight_floats = 24576,
                                      .l1_budget_floats = 3072,
                                      .block_a_floats = 24576,
                                      .winograd_block_tiles = 24};

}  // namespace nightjar::cpu
