// Dynamic INT16 quantization of GEMM operands. K indices i and i + ceil(K / 2) share one 32-bit word. Each row of A and
// each column of B has its own scale, which makes its L2 norm just under 2^15. Every element therefore fits in INT16,
// and by the Cauchy-Schwarz inequality no dot product overflows INT32.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/int16_gemm.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

constexpr float target_l2_norm = 32700;  // below 2^15 by a margin for the approximate rsqrt

/// The 1e-30 exceeds the sum of any squares that underflowed to zero.
HWY_INLINE Vec compute_quantization_scale(Vec sum_of_squares) {
  return splat(target_l2_norm) * hn::ApproximateReciprocalSqrt(sum_of_squares + splat(1e-30F));
}

HWY_INLINE Vec pack_int16_pair(Vec low, Vec high, Vec scale) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low mantissa bits.
  const hn::RebindToUnsigned<FloatTag> uint_tag;
  const auto quantize = [&](Vec x) { return hn::BitCast(uint_tag, hn::MulAdd(x, scale, splat(0x1.8p23F))); };
  return hn::BitCast(float_tag, hn::OrAnd(hn::ShiftLeft<16>(quantize(high)), quantize(low), hn::Set(uint_tag, 0xffff)));
}

}  // namespace

bool has_fast_int16() {
#if HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#else
  return int16_gemm_compiled;
#endif
}

bool is_int16_profitable(int k, int n) {
  // Costs are per row of A, in vector multiply-add instructions. INT16 costs the products, the quantization of k
  // inputs, the rescaling of n outputs, and a constant for the row's scale. It must save at least 5%.
  const double fp32_cost = static_cast<double>(k) * ceil_div(n, lane_count);
  return int16_relative_cost * fp32_cost + 5 * ceil_div(k, lane_count) + 3 * ceil_div(n, lane_count) + 16 <
         .95 * fp32_cost;
}

void quantize_rows_int16(const float* src, Index src_stride, int m, int k, float* dst, Index dst_stride) {
  const int low_count = ceil_div(k, 2);
  const int high_count = k - low_count;
  const int full_vector_end = high_count / lane_count * lane_count;
  // Interleaves row_block rows to hide the latency of computing each scale.
  constexpr int row_block = 4;
  for (int first_row = 0; first_row < m; first_row += row_block) {
    const auto for_each_row = [&](const auto& body) {
      NIGHTJAR_UNROLL for (int r = 0; r < row_block; ++r) {
        const Index row = std::min(first_row + r, m - 1);
        body(r, src + row * src_stride, dst + row * dst_stride);
      }
    };
    const auto for_each_vector = [&](const auto& body) {
      for (int i = 0; i < full_vector_end; i += lane_count)
        for_each_row([&](int r, const float* src_row, float* output) {
          body(r, load(src_row + i), load(src_row + low_count + i), output + i);
        });
      if (full_vector_end == low_count) return;
      for_each_row([&](int r, const float* src_row, float* output) {
        body(r, hn::IfThenElseZero(hn::FirstN(float_tag, low_count - full_vector_end), load(src_row + full_vector_end)),
             hn::IfThenElseZero(hn::FirstN(float_tag, high_count - full_vector_end),
                                load(src_row + low_count + full_vector_end)),
             output + full_vector_end);
      });
    };
    Vec scales[row_block];
    NIGHTJAR_UNROLL for (Vec& scale : scales) scale = zeros();
    for_each_vector(
        [&](int r, Vec low, Vec high, float* /*output*/) { scales[r] += hn::MulAdd(low, low, high * high); });
    NIGHTJAR_UNROLL for (Vec& scale : scales) scale = compute_quantization_scale(hn::SumOfLanes(float_tag, scale));
    for_each_vector(
        [&](int r, Vec low, Vec high, float* output) { store(pack_int16_pair(low, high, scales[r]), output); });
    for_each_row(
        [&](int r, const float* /*src_row*/, float* output) { output[low_count] = 1 / hn::GetLane(scales[r]); });
  }
}

void quantize_columns_int16(const float* src, Index src_stride, int k, int n, float* dst, Index dst_stride) {
  const int low_count = ceil_div(k, 2);
  for (int column = 0; column < n; column += lane_count) {
    const auto for_each_pair = [&](const auto& body) {
      for (int i = 0; i < low_count; ++i)
        body(i, load(src + i * src_stride + column),
             low_count + i < k ? load(src + (low_count + i) * src_stride + column) : zeros());
    };
    Vec sum_of_squares = zeros();
    for_each_pair([&](int /*i*/, Vec low, Vec high) { sum_of_squares += hn::MulAdd(low, low, high * high); });
    const Vec scale = compute_quantization_scale(sum_of_squares);
    for_each_pair(
        [&](int i, Vec low, Vec high) { store(pack_int16_pair(low, high, scale), dst + i * dst_stride + column); });
    store(splat(1) / scale, dst + low_count * dst_stride + column);
  }
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
