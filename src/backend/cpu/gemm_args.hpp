#pragma once

#include <span>

#include "backend/cpu/epilogue_args.hpp"

namespace nightjar::cpu {

/// C [m, n] = epilogue(A [m, k] * B [k, n]) for one panel of B: n <= max_panel_vectors * lane_count.
struct GemmArgs {
  const float* a = nullptr;
  Index a_stride_m = 0, a_stride_k = 1;  // in floats, like ldb and ldc
  const float* b = nullptr;
  Index ldb = 0;
  float* c = nullptr;
  Index ldc = 0;
  int m = 0, n = 0, k = 0;
  EpilogueArgs epilogue;
  /// Each element of A and B holds two INT16 values and `k` counts pairs. The dequantization scale of each row of A and
  /// column of B is at K index `k`. See int16_gemm.cpp.
  bool is_int16 = false;
  /// Memory that the next GEMM accesses, prefetched during this one.
  std::span<const float> prefetch_range;
  /// Whether A and C continue past row `m` in DRAM, so that the following rows are worth prefetching.
  bool is_streaming = false;
};

/// C [m, width] = A [m, k] * B [k, width] for one panel of B, where m > 0. B and C are contiguous.
struct WinogradGemmArgs {
  const float* a = nullptr;
  Index a_stride = 0;
  const float* b = nullptr;
  float* c = nullptr;
  int m = 0, k = 0;         // with INT16, as in GemmArgs
  bool accumulate = false;  // adds the existing C
  std::span<const float> prefetch_range;
};

}  // namespace nightjar::cpu
