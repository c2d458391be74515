// SIMD helpers. Included once per Highway target, hence the toggling include guard.

#if defined(NIGHTJAR_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_SIMD_INL
#undef NIGHTJAR_CPU_SIMD_INL
#else
#define NIGHTJAR_CPU_SIMD_INL
#endif

#include "backend/cpu/prelude.hpp"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#define NIGHTJAR_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Vec = hn::Vec<FloatTag>;
constexpr FloatTag float_tag;
constexpr hn::RebindToSigned<FloatTag> int_tag;
constexpr int lane_count = hn::MaxLanes(float_tag);
// Newer Highway targets have lower values, so HWY_TARGET <= HWY_AVX3 means AVX-512 or later.
constexpr BlockSizes block_sizes = HWY_ARCH_ARM_A64         ? neon_block_sizes
                                   : HWY_TARGET <= HWY_AVX3 ? avx512_block_sizes
                                                            : avx2_block_sizes;
constexpr int register_count = block_sizes.register_count;

HWY_INLINE Vec splat(float value) { return hn::Set(float_tag, value); }
HWY_INLINE Vec zeros() { return hn::Zero(float_tag); }

/// May read past the last channel, into adjacent data or the allocation's tail padding. Those lanes are never stored.
HWY_INLINE Vec load(const float* src) { return hn::LoadU(float_tag, src); }
HWY_INLINE void store(Vec value, float* dst) { hn::StoreU(value, float_tag, dst); }

/// Stores the first min(count, lane_count) lanes.
HWY_INLINE void store(Vec value, float* dst, int count) {
  if (HWY_LIKELY(count >= lane_count)) {
    store(value, dst);
    return;
  }
#if HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(float_tag, count), float_tag, dst);
#elif HWY_TARGET == HWY_AVX2
  // A 256-bit masked store takes about 12 cycles on AMD's AVX2 CPUs.
  const hn::Half<FloatTag> half_tag;
  auto tail = hn::LowerHalf(value);
  if ((count & 4) != 0) {
    hn::StoreU(tail, half_tag, dst);
    tail = hn::UpperHalf(half_tag, value);
  }
  if ((count & 3) != 0) hn::BlendedStore(tail, hn::FirstN(half_tag, count & 3), half_tag, dst + (count & 4));
#else
  std::array<float, lane_count> lane_values{};
  store(value, lane_values.data());
  for (int lane = 0; lane < lane_count - 1 && lane < count; ++lane) dst[lane] = lane_values[lane];
#endif
}

/// Loads min(count, lane_count) lanes and zeros the rest. For memory that has no tail padding, or that another thread
/// may be writing past `count`.
HWY_INLINE Vec load(const float* src, int count) {
  if (HWY_LIKELY(count >= lane_count)) return load(src);
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(float_tag, count), float_tag, src);
#else
  std::array<float, lane_count> lane_values{};
  for (int lane = 0; lane < lane_count - 1 && lane < count; ++lane) lane_values[lane] = src[lane];
  return load(lane_values.data());
#endif
}

// The same for the elements of u8 tensors. load() always reads a whole vector.

constexpr hn::ScalableTag<std::uint8_t> byte_tag;
using ByteVec = hn::Vec<hn::ScalableTag<std::uint8_t>>;
template <class Element>
constexpr int lane_count_of = hn::MaxLanes(hn::ScalableTag<Element>());

HWY_INLINE ByteVec load(const std::uint8_t* src, int /*count*/ = 0) { return hn::LoadU(byte_tag, src); }
HWY_INLINE void store(ByteVec value, std::uint8_t* dst) { hn::StoreU(value, byte_tag, dst); }
HWY_INLINE void store(ByteVec value, std::uint8_t* dst, int count) {
  if (HWY_LIKELY(count >= lane_count_of<std::uint8_t>)) {
    store(value, dst);
    return;
  }
  std::array<std::uint8_t, lane_count_of<std::uint8_t>> lane_values{};
  store(value, lane_values.data());
  std::memcpy(dst, lane_values.data(), count);
}

/// An optimization barrier that keeps the increment of a pointer or an index as written. Otherwise the compiler
/// precomputes a pointer for each of dozens of unrolled accesses, and spills them to the stack.
template <class T>
HWY_INLINE T prevent_optimization(T value) {
  asm("" : "+r"(value));
  return value;
}

/// Count vectors whose instructions are interleaved. exp has a long dependency chain, and the CPU's out-of-order window
/// is too small to overlap consecutive evaluations.
template <int Count>
struct VecArray {
  Vec vectors[Count];

  template <class Generator>
  static HWY_INLINE VecArray generate(const Generator& generator) {
    VecArray result;
    NIGHTJAR_UNROLL for (int i = 0; i < Count; ++i) result.vectors[i] = generator(i);
    return result;
  }
};

/// Returns operation(first, rest...). The VecArray overload applies `operation` at each array index.
template <class Operation, class... Rest>
HWY_INLINE Vec map_vectors(const Operation& operation, Vec first, Rest... rest) {
  return operation(first, rest...);
}

template <class Operation, int Count, class... Rest>
HWY_INLINE VecArray<Count> map_vectors(const Operation& operation, const VecArray<Count>& first, const Rest&... rest) {
  return VecArray<Count>::generate([&](int i) { return operation(first.vectors[i], rest.vectors[i]...); });
}

/// Computes e^(sign * x) as 2^n * 2^r with |r| <= 1/2, with sign * x clamped to [min_exp_argument, upper_bound].
/// The error of the polynomial for 2^r is below 2e-7.
template <class V>
HWY_INLINE V clamped_exp(V x, float sign = 1, float upper_bound = max_exp_argument) {
  constexpr float rounding_bias = 0x1.8p23F + 127;  // adding it rounds, and leaves the biased exponent in the low bits
  const Vec log2e = splat(sign * std::numbers::log2e_v<float>);
  const Vec low = splat(sign > 0 ? min_exp_argument : -upper_bound);
  const Vec high = splat(sign > 0 ? upper_bound : -min_exp_argument);
  x = map_vectors([&](Vec v) { return hn::Min(high, hn::Max(low, v)); }, x);
  const V shifted = map_vectors([&](Vec v) { return hn::MulAdd(v, log2e, splat(rounding_bias)); }, x);
  const V r = map_vectors([&](Vec v, Vec n) { return hn::MulAdd(v, log2e, splat(rounding_bias) - n); }, x, shifted);
  V polynomial = map_vectors([](Vec v) { return hn::MulAdd(v, splat(.0013264727F), splat(.0096715131F)); }, r);
  // NOLINTNEXTLINE(modernize-use-std-numbers): a fitted coefficient, only approximately ln 2
  NIGHTJAR_UNROLL for (const float coefficient : {.055507337F, .24022242F, .69314698F, 1.F}) polynomial =
      map_vectors([=](Vec v, Vec partial) { return hn::MulAdd(v, partial, splat(coefficient)); }, r, polynomial);
  return map_vectors(
      [=](Vec partial, Vec n) { return partial * hn::BitCast(float_tag, hn::ShiftLeft<23>(hn::BitCast(int_tag, n))); },
      polynomial, shifted);
}

/// Calls body(std::integral_constant<int, count>{}). `count` must be in [1, MaxCount].
template <int MaxCount, class Body>
HWY_INLINE void dispatch_count(int count, const Body& body) {
  if constexpr (MaxCount > 1) {
    if (count < MaxCount) return dispatch_count<MaxCount - 1>(count, body);
  }
  body(std::integral_constant<int, MaxCount>{});
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
