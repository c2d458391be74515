// The GEMM of one Winograd tile position. A convolution runs thousands of them with a small M and K, so unlike gemm()
// it has no epilogue, and its strides of B and C are compile-time constants.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/winograd_gemm.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/micro_kernel-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

template <int VectorCount, bool IsInt16>
[[gnu::noinline, gnu::flatten]] void run_winograd_gemm(const WinogradGemmArgs& args, PrefetchQueue& queue) {
  constexpr int tile_m = choose_tile_m(VectorCount);
  constexpr Index width = VectorCount * lane_count;
  RangePrefetcher prefetcher(args.prefetch_range, ceil_div(args.m, tile_m) * args.k);
  const int pop_count = args.k / k_unroll;
  const float* a = args.a;
  float* c = args.c;
  for (int remaining_rows = args.m; remaining_rows > 0; remaining_rows -= choose_next_tile_m(remaining_rows, tile_m))
    dispatch_count<tile_m>(choose_next_tile_m(remaining_rows, tile_m), [&](auto row_count) {
      PrefetchQueue::Cursor cursor = queue.pop(pop_count);
      RegisterTile<row_count, VectorCount, IsInt16> tile(a, args.a_stride, /*biases=*/nullptr);
      tile.accumulate_unrolled(args.k, args.b, width, [&] {
        prefetch_to_l2(cursor.get_next_address());
        prefetcher.prefetch<k_unroll>();
      });
      tile.dequantize(args.k, args.b + args.k * width, /*biases=*/nullptr);
      if (args.accumulate) tile.add_rows(c, width, lane_count);
      tile.store_rows(c, width, lane_count);
      a += row_count * args.a_stride;
      c += row_count * width;
    });
}

}  // namespace

WinogradGemm select_winograd_gemm(const PackedMatrixLayout& layout) {
  WinogradGemm function = nullptr;
  dispatch_count<max_panel_vectors>(layout.panels.width / lane_count, [&](auto vector_count) {
    function =
        layout.is_int16 ? run_winograd_gemm<vector_count, int16_gemm_compiled> : run_winograd_gemm<vector_count, false>;
  });
  return function;
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
