// The GEMM with an epilogue, for the forward pass, dgrad and wgrad of convolutions.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/micro_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// The arguments of the micro-kernel, for a whole GEMM or one K block. A copy of `gemm` would be slow: its wide loads
/// cannot be forwarded from the caller's recent stores, so they wait until the previous GEMM's stores have retired.
struct MicroKernelArgs {
  const GemmArgs& gemm;
  const float* residual = nullptr;
  Index a_scale_offset = 0;  // from the start of a row of A to its dequantization scale
  const float* b_scales = nullptr;
  float negative_slope = 1;
  bool accumulate = false;  // adds the existing C before the activation
};

/// Runs the K loop of one tile. Only full-width panels prefetch.
template <bool IsUnrolled, int TileM, int VectorCount, bool IsInt16>
HWY_INLINE void run_k_loop(RegisterTile<TileM, VectorCount, IsInt16>& tile, const GemmArgs& args,
                           RangePrefetcher& prefetcher) {
  constexpr bool is_full_width = VectorCount == max_panel_vectors;
  if constexpr (IsUnrolled) {
    tile.accumulate_unrolled(args.k, args.b, is_full_width ? VectorCount * lane_count : args.ldb, [&] {
      if constexpr (is_full_width) prefetcher.prefetch<k_unroll>();
    });
  } else {
    const float* b = args.b;
    const Index a_stride_k = args.a_stride_k;
    const Index ldb = args.ldb;
    const Index a_end = args.k * a_stride_k;
    Index a_offset = 0;
    do {
      if constexpr (is_full_width) prefetcher.prefetch<1>();
      tile.accumulate(a_offset, b);
      b += ldb;
      a_offset += a_stride_k;
    } while (a_offset != a_end);
  }
}

/// Computes `rows` in tiles that stay in registers from the bias to the store.
template <int TileM, int VectorCount, bool IsInt16, bool IsUnrolled>
[[gnu::noinline, gnu::flatten]] void run_micro_kernels(const MicroKernelArgs& args, Range rows,
                                                       RangePrefetcher& shared_prefetcher) {
  const GemmArgs& gemm = args.gemm;
  RangePrefetcher prefetcher = shared_prefetcher;  // a copy, which stays in registers
  const int tail_columns = gemm.n - (VectorCount - 1) * lane_count;
  const bool has_activation = args.negative_slope != 1;
  const float* a = gemm.a + rows.begin * gemm.a_stride_m;
  float* c = gemm.c + rows.begin * gemm.ldc;
  for (Index row = rows.begin; row < rows.end; row += TileM, a += TileM * gemm.a_stride_m, c += TileM * gemm.ldc) {
    RegisterTile<TileM, VectorCount, IsInt16> tile(a, gemm.a_stride_m, gemm.epilogue.biases);
    run_k_loop<IsUnrolled>(tile, gemm, prefetcher);
    tile.dequantize(args.a_scale_offset, args.b_scales, gemm.epilogue.biases);
    const auto apply_epilogue = [&](int column_count) {
      const Index residual_stride = gemm.epilogue.residual_stride;
      if (HWY_UNLIKELY(args.accumulate)) tile.add_rows(c, gemm.ldc, column_count);
      if (has_activation) tile.apply_leaky_relu(splat(args.negative_slope));
      if (args.residual) tile.add_rows(args.residual + row * residual_stride, residual_stride, column_count);
      tile.store_rows(c, gemm.ldc, column_count);
    };
    // The common widths are passed as constants, so that the compiler removes the masking branches.
    if (HWY_LIKELY(tail_columns == lane_count)) {
      apply_epilogue(lane_count);
    } else if (tail_columns == lane_count / 2) {
      apply_epilogue(lane_count / 2);
    } else {
      apply_epilogue(tail_columns);
    }
  }
  shared_prefetcher = prefetcher;
}

template <bool IsInt16>
void dispatch_micro_kernels(const MicroKernelArgs& args) {
  const GemmArgs& gemm = args.gemm;
  dispatch_count<max_panel_vectors>(ceil_div(gemm.n, lane_count), [&](auto vector_count) {
    constexpr int tile_m = choose_tile_m(vector_count);
    RangePrefetcher prefetcher(gemm.prefetch_range, ceil_div(gemm.m, tile_m) * gemm.k);
    const bool can_unroll =
        gemm.a_stride_k == 1 && (vector_count < max_panel_vectors || gemm.ldb == vector_count * lane_count);
    const auto run_tiles = [&](auto row_count, Range rows) {
      // Smaller tiles are too rare to justify more code.
      constexpr bool has_unrolled_kernel = k_unroll > 1 && row_count >= 4;
      (can_unroll ? run_micro_kernels<row_count, vector_count, IsInt16, has_unrolled_kernel>
                  : run_micro_kernels<row_count, vector_count, IsInt16, false>)(args, rows, prefetcher);
    };
    int row = gemm.m / tile_m * tile_m;
    if (row > 0 && choose_next_tile_m(gemm.m - row + tile_m, tile_m) < tile_m) row -= tile_m;
    if (row > 0) run_tiles(std::integral_constant<int, tile_m>(), {.end = row});
    while (row < gemm.m)
      dispatch_count<tile_m - 1>(choose_next_tile_m(gemm.m - row, tile_m), [&](auto row_count) {
        run_tiles(row_count, {.begin = row, .end = row + row_count});
        row += row_count;
      });
  });
}

/// Divides the next m rows of C among the first half of `panel_count` panels, and those of A among the second half.
/// Returns the rows that `panel` prefetches.
std::span<const float> get_next_rows_partition(const GemmArgs& args, int panel_count, int panel) {
  const int c_panel_count = ceil_div(panel_count, 2);
  const bool prefetches_c = panel < c_panel_count;
  const Range rows = prefetches_c ? Range::get_partition(args.m, c_panel_count, panel)
                                  : Range::get_partition(args.m, panel_count - c_panel_count, panel_count - 1 - panel);
  const Index stride = prefetches_c ? args.ldc : args.a_stride_m;
  return {(prefetches_c ? args.c : args.a) + (args.m + rows.begin) * stride,
          static_cast<std::size_t>(rows.size() * stride)};
}

}  // namespace

double measure_peak_flops(CpuContext& context, bool use_int16) {
  constexpr int n = max_panel_vectors * lane_count;
  constexpr int m = 4 * choose_tile_m(max_panel_vectors);
  constexpr int k = 96;
  constexpr int repeat_count = 2000;
  constexpr Index operand_floats = Index{k + 1} * (m + n);
  double peak_flops = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const Stopwatch stopwatch;
    context.parallel_for(context.get_thread_count(), operand_floats + Index{m} * n, [=](int /*task*/, float* scratch) {
      std::fill_n(scratch, operand_floats, 1.F);
      for (int i = 0; i < repeat_count; ++i)
        gemm({.a = scratch + Index{k + 1} * n,
              .a_stride_m = k + 1,
              .b = scratch,
              .ldb = n,
              .c = scratch + operand_floats,
              .ldc = n,
              .m = m,
              .n = n,
              .k = k,
              .is_int16 = use_int16});
    });
    peak_flops = std::max(peak_flops,
                          2. * m * n * k * repeat_count * context.get_thread_count() / stopwatch.get_elapsed_seconds());
  }
  return use_int16 ? 2 * peak_flops : peak_flops;  // with INT16, `k` counts pairs
}

void gemm(const GemmArgs& args) {
  const EpilogueArgs& epilogue = args.epilogue;
  const auto run_k_block = [&](const GemmArgs& block_args, Index k_begin, bool accumulate) {
    const MicroKernelArgs kernel_args{
        .gemm = block_args,
        .residual = block_args.epilogue.is_fusable() ? block_args.epilogue.residual : nullptr,
        .a_scale_offset = (args.k - k_begin) * args.a_stride_k,
        .b_scales = args.b + args.k * args.ldb,
        .negative_slope = block_args.epilogue.get_negative_slope(),
        .accumulate = accumulate};
    (args.is_int16 ? dispatch_micro_kernels<int16_gemm_compiled> : dispatch_micro_kernels<false>)(kernel_args);
  };
  if (args.k <= block_sizes.max_block_k) {
    run_k_block(args, /*k_begin=*/0, /*accumulate=*/false);
  } else {
    // A residual that aliases C is added with the first K block, before that block overwrites it.
    const bool is_in_place = epilogue.residual == args.c;
    const int k_block_count = ceil_div(args.k, block_sizes.max_block_k);
    GemmArgs block_args = args;
    for (int k_block = 0; k_block < k_block_count; ++k_block) {
      const Range k_range = Range::get_partition(args.k, k_block_count, k_block);
      const bool is_last_block = k_block == k_block_count - 1;
      block_args.a = args.a + k_range.begin * args.a_stride_k;
      block_args.b = args.b + k_range.begin * args.ldb;
      block_args.k = k_range.size();
      const auto k_block_floats = static_cast<std::size_t>(k_range.size() * args.ldb);
      block_args.prefetch_range = is_last_block
                                      ? args.prefetch_range.first(std::min(args.prefetch_range.size(), k_block_floats))
                                      : std::span(block_args.b + k_block_floats, k_block_floats);
      block_args.epilogue = !is_last_block || is_in_place ? EpilogueArgs{} : epilogue;
      run_k_block(block_args, k_range.begin, /*accumulate=*/k_block > 0 || is_in_place);
    }
  }
  if (!epilogue.is_fusable()) apply_unfused_epilogue(epilogue, args.c, args.ldc, args.m, args.n);
}

void gemm_packed(const GemmArgs& args, const PackedMatrixLayout& layout, const float* packed_b, Range panel_range,
                 float* scratch, bool is_a_in_scratch) {
  GemmArgs panel_args = args;
  if (layout.is_narrow()) {
    panel_args.b = packed_b;
    panel_args.k = layout.k;
    panel_args.n = layout.panels.column_count;
    gemm_narrow(panel_args);
    return;
  }
  panel_args.ldb = layout.panels.width;
  panel_args.k = layout.get_packed_k();
  panel_args.is_int16 = layout.is_int16;
  if (layout.is_int16) {
    panel_args.a = scratch;
    panel_args.a_stride_m = layout.get_int16_row_stride();
    if (!is_a_in_scratch)
      quantize_rows_int16(args.a, args.a_stride_m, args.m, layout.k, scratch, panel_args.a_stride_m);
  }
  for (int panel = static_cast<int>(panel_range.begin); panel < panel_range.end; ++panel) {
    const int column = panel * layout.panels.width;
    panel_args.b = packed_b + panel * layout.get_panel_floats();
    panel_args.c = args.c + column;
    panel_args.n = layout.panels.get_valid_columns(panel);
    panel_args.epilogue = args.epilogue.offset_by(0, column);
    if (!layout.fits_in_cache()) {
      const bool has_next_panel = panel + 1 < (args.is_streaming ? layout.panels.count : panel_range.end);
      panel_args.prefetch_range = {panel_args.b + layout.get_panel_floats(),
                                   static_cast<std::size_t>(has_next_panel ? layout.get_panel_floats() : 0)};
    } else if (args.is_streaming) {
      panel_args.prefetch_range =
          get_next_rows_partition(args, panel_range.size(), panel - static_cast<int>(panel_range.begin));
    }
    gemm(panel_args);
  }
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
