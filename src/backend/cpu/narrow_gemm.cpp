// GEMM for N <= lane_count / 2. Each column uses two lanes, which accumulate its even and odd K indices, so the number
// of multiply-adds is halved. If K is odd, the last pair is (K - 2, K - 1) with a zero weight for K - 2.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/narrow_gemm.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

void pack_narrow_panel(const float* src, int k, float* dst) {
  for (Index k_index = 0; k_index < k; k_index += 2)
    for (Index column = 0; column < lane_count / 2; ++column) {
      const bool is_odd_tail = k_index + 1 == k;
      *dst++ = is_odd_tail ? 0 : src[k_index * lane_count + column];
      *dst++ = src[(is_odd_tail ? k_index : k_index + 1) * lane_count + column];
    }
}

#if HWY_TARGET <= HWY_AVX2
namespace {

constexpr hn::Half<FloatTag> half_tag;
using HalfVec = hn::Vec<hn::Half<FloatTag>>;
constexpr int narrow_tile_m = 8;

HWY_INLINE Vec splat_pair(const float* src) {
  double pair_bits = 0;
  std::memcpy(&pair_bits, src, sizeof pair_bits);
  return hn::BitCast(float_tag, hn::Set(hn::Repartition<double, FloatTag>(), pair_bits));
}

/// FullWidth: n == lane_count / 2. PartialTile: rows from `row_end` on repeat the last valid row and are not stored.
template <bool FullWidth, bool PartialTile>
[[gnu::noinline, gnu::flatten]] void run_narrow_micro_kernels(const GemmArgs args, Index row_begin, Index row_end) {
  const EpilogueArgs& epilogue = args.epilogue;
  const auto column_mask = hn::FirstN(half_tag, args.n);
  const HalfVec half_bias =
      epilogue.biases ? hn::MaskedLoad(column_mask, half_tag, epilogue.biases) : hn::Zero(half_tag);
  const Vec bias = hn::Combine(float_tag, half_bias, half_bias);
  const Vec negative_slope = splat(epilogue.get_negative_slope());
  const float* residual =
      epilogue.is_fusable() && epilogue.residual ? epilogue.residual + row_begin * epilogue.residual_stride : nullptr;
  float* c = args.c + row_begin * args.ldc;
  const auto store_row = [&](HalfVec value) {
    if (residual) {
      value += FullWidth ? hn::LoadU(half_tag, residual) : hn::MaskedLoad(column_mask, half_tag, residual);
      residual += epilogue.residual_stride;
    }
    if constexpr (FullWidth) {
      hn::StoreU(value, half_tag, c);
    } else {
      hn::BlendedStore(value, column_mask, half_tag, c);
    }
    c += args.ldc;
  };

  for (Index row = row_begin; row < row_end; row += narrow_tile_m) {
    const float* a[narrow_tile_m] = {args.a + row * args.a_stride_m};
    NIGHTJAR_UNROLL for (int r = 1; r < narrow_tile_m; ++r) a[r] =
        prevent_optimization(a[r - 1] + (PartialTile && row + r >= row_end ? 0 : args.a_stride_m));
    // The last pair initializes the accumulators. It is outside the loop because it overlaps the previous one if K is
    // odd.
    const Index last_pair_index = args.k - 2;
    Vec accumulators[narrow_tile_m];
    Vec b_vector = load(args.b + (last_pair_index + 1) / 2 * lane_count);
    NIGHTJAR_UNROLL for (int r = 0; r < narrow_tile_m; ++r) accumulators[r] =
        splat_pair(a[r] + last_pair_index) * b_vector;
    for (Index k_index = 0; k_index < last_pair_index; k_index += 2) {
      b_vector = load(args.b + k_index * (lane_count / 2));
      NIGHTJAR_UNROLL for (int r = 0; r < narrow_tile_m; ++r) accumulators[r] =
          hn::MulAdd(splat_pair(a[r] + k_index), b_vector, accumulators[r]);
    }
    NIGHTJAR_UNROLL for (int r = 0; r < narrow_tile_m; r += 2) {
      const Vec two_rows = leaky_relu(hn::ConcatEven(float_tag, accumulators[r + 1], accumulators[r]) +
                                          hn::ConcatOdd(float_tag, accumulators[r + 1], accumulators[r]) + bias,
                                      negative_slope);
      if (!PartialTile || row + r < row_end) store_row(hn::LowerHalf(two_rows));
      if (!PartialTile || row + r + 1 < row_end) store_row(hn::UpperHalf(half_tag, two_rows));
    }
  }
}

}  // namespace

void gemm_narrow(const GemmArgs& args) {
  const int full_tile_rows = args.m / narrow_tile_m * narrow_tile_m;
  (args.n == lane_count / 2
       ? run_narrow_micro_kernels</*FullWidth=*/true, /*PartialTile=*/false>
       : run_narrow_micro_kernels</*FullWidth=*/false, /*PartialTile=*/false>)(args, 0, full_tile_rows);
  if (full_tile_rows < args.m)
    run_narrow_micro_kernels</*FullWidth=*/false, /*PartialTile=*/true>(args, full_tile_rows, args.m);
  if (!args.epilogue.is_fusable()) apply_unfused_epilogue(args.epilogue, args.c, args.ldc, args.m, args.n);
}
#else
void gemm_narrow(const GemmArgs& /*args*/) { std::unreachable(); }
#endif

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
