// The integer GEMMs of INT8 inference. A `Product` supplies the instructions: its accumulate() adds the products of
// `step_count` words along K to a tile of accumulators.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/integer_gemm.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/int8-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR
namespace {

constexpr int word_bytes = sizeof(std::int32_t);

/// The operands of a tile at the current K index.
template <int TileM>
struct TileOperands {
  const std::byte* a_rows[TileM];
  Index a_byte_offset = 0;
  const std::int32_t* b;
  Index panel_stride;

  [[nodiscard]] HWY_INLINE const std::byte* get_a(int row) const { return a_rows[row] + a_byte_offset; }
  [[nodiscard]] HWY_INLINE IntVec broadcast_a(int row, Index step) const {
    std::int32_t word = 0;
    std::memcpy(&word, get_a(row) + step * word_bytes, sizeof word);
    return hn::Set(int_tag, word);
  }
  [[nodiscard]] HWY_INLINE IntVec load_b(Index step, Index vector_index) const {
    return hn::Load(int_tag,
                    b + vector_index / 2 * panel_stride + step * integer_panel_width + vector_index % 2 * lane_count);
  }
};

#if HWY_ARCH_X86
// Inline assembly, because with intrinsics GCC keeps each accumulator in two vector types and runs out of registers.
// It also lets the AVX2 and AVX-512 targets use VNNI after a check at run time.

/// accumulator += the dot product of the values in each lane of `a` and `b`.
using DotProduct = void (*)(IntVec& accumulator, IntVec a, IntVec b);

HWY_INLINE void add_int16_dot(IntVec& accumulator, IntVec a, IntVec b) {
#if HWY_TARGET == HWY_SSE4
  asm("pmaddwd %2, %1; paddd %1, %0" : "+x"(accumulator.raw), "+x"(a.raw) : "x"(b.raw));
#else
  IntVec pair_sums;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(accumulator.raw), "=v"(pair_sums.raw) : "v"(a.raw), "v"(b.raw));
#endif
}

#if HWY_TARGET <= HWY_AVX2
#undef NIGHTJAR_VNNI_ENCODING
#if HWY_TARGET == HWY_AVX2
#define NIGHTJAR_VNNI_ENCODING "%{vex%} "
bool has_vnni() { return __builtin_cpu_supports("avxvnni") != 0; }
#else
#define NIGHTJAR_VNNI_ENCODING ""
bool has_vnni() { return __builtin_cpu_supports("avx512vnni") != 0; }
#endif

HWY_INLINE void add_int8_dot_vnni(IntVec& accumulator, IntVec a, IntVec b) {
  asm(NIGHTJAR_VNNI_ENCODING "vpdpbusd %2, %1, %0" : "+v"(accumulator.raw) : "v"(a.raw), "v"(b.raw));
}

HWY_INLINE void add_int16_dot_vnni(IntVec& accumulator, IntVec a, IntVec b) {
  asm(NIGHTJAR_VNNI_ENCODING "vpdpwssd %2, %1, %0" : "+v"(accumulator.raw) : "v"(a.raw), "v"(b.raw));
}
#endif

template <DotProduct AddDot>
struct BroadcastProduct {
  static constexpr int step_count = 1, tile_m = 6;

  template <int TileM, int VectorCount>
  static HWY_INLINE void accumulate(const TileOperands<TileM>& operands, IntVec (&accumulators)[TileM][VectorCount]) {
    IntVec b[VectorCount];
    NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) b[v] = operands.load_b(0, v);
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      const IntVec a = operands.broadcast_a(r, 0);
      NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) AddDot(accumulators[r][v], a, b[v]);
    }
  }
};

/// Without VNNI, pmaddubsw sums two products in INT16. The limits of quantize_filter() allow two such sums to be added
/// before they are widened, so that 8 products take 3 multiply instructions instead of 4.
struct Int8PairProduct {
  static constexpr int step_count = 2, tile_m = 4;

  template <int TileM, int VectorCount>
  static HWY_INLINE void accumulate(const TileOperands<TileM>& operands, IntVec (&accumulators)[TileM][VectorCount]) {
    IntVec b[VectorCount][2];
    NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) {
      NIGHTJAR_UNROLL for (int step = 0; step < 2; ++step) b[v][step] = operands.load_b(step, v);
    }
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      const IntVec a[2] = {operands.broadcast_a(r, 0), operands.broadcast_a(r, 1)};
      NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) add_products(accumulators[r][v], a, b[v]);
    }
  }

 private:
  static HWY_INLINE void add_products(IntVec& accumulator, const IntVec (&a)[2], const IntVec (&b)[2]) {
    alignas(HWY_MAX_BYTES) static constexpr auto ones = [] {
      std::array<std::int16_t, Index{2} * lane_count> values{};
      values.fill(1);
      return values;
    }();
    IntVec sums[2] = {a[0], a[1]};
#if HWY_TARGET == HWY_SSE4
    asm("pmaddubsw %3, %1; pmaddubsw %4, %2; paddw %2, %1; pmaddwd %5, %1; paddd %1, %0"
        : "+x"(accumulator.raw), "+&x"(sums[0].raw), "+&x"(sums[1].raw)
        : "x"(b[0].raw), "x"(b[1].raw), "m"(ones));
#else
    asm("vpmaddubsw %5, %3, %1; vpmaddubsw %6, %4, %2; vpaddw %2, %1, %1; vpmaddwd %7, %1, %1; vpaddd %1, %0, %0"
        : "+v"(accumulator.raw), "=&v"(sums[0].raw), "=v"(sums[1].raw)
        : "v"(a[0].raw), "v"(a[1].raw), "v"(b[0].raw), "v"(b[1].raw), "m"(ones));
#endif
  }
};

#else  // NEON

/// NEON multiplies only operands of equal signedness, so A is converted to s8.
constexpr int neon_a_zero_point = 128;

/// Loads four words of each row of A into one register, and calls
/// Derived::add_products<Lane>(accumulator, a, b) for each StepCount of them.
template <class Derived, int StepCount>
struct LaneProduct {
  static constexpr int step_count = 4, tile_m = 4;

  template <int TileM, int VectorCount>
  static HWY_INLINE void accumulate(const TileOperands<TileM>& operands, IntVec (&accumulators)[TileM][VectorCount]) {
    int8x16_t a[TileM];
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) a[r] =
        Derived::convert_a(vld1q_u8(reinterpret_cast<const std::uint8_t*>(operands.get_a(r))));
    accumulate_lanes<0>(operands, a, accumulators);
  }

  /// A recursion and not a lambda, whose captures would keep the accumulators in memory.
  template <int Lane, int TileM, int VectorCount>
  static HWY_INLINE void accumulate_lanes(const TileOperands<TileM>& operands, const int8x16_t (&a)[TileM],
                                          IntVec (&accumulators)[TileM][VectorCount]) {
    NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) {
      int8x16_t b[StepCount];
      NIGHTJAR_UNROLL for (int step = 0; step < StepCount; ++step) b[step] =
          vreinterpretq_s8_s32(operands.load_b(Lane + step, v).raw);
      NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) accumulators[r][v] =
          IntVec(Derived::template add_products<Lane>(accumulators[r][v].raw, a[r], b));
    }
    if constexpr (Lane + StepCount < step_count) accumulate_lanes<Lane + StepCount>(operands, a, accumulators);
  }

  static HWY_INLINE int8x16_t convert_a(uint8x16_t a) {
    return vreinterpretq_s8_u8(veorq_u8(a, vdupq_n_u8(neon_a_zero_point)));
  }
};

/// Inline assembly, because the rest of the file must run on cores without the dot product extension.
struct Int8DotProduct : LaneProduct<Int8DotProduct, 1> {
  template <int Lane>
  static HWY_INLINE int32x4_t add_products(int32x4_t accumulator, int8x16_t a, const int8x16_t (&b)[1]) {
    asm(".arch_extension dotprod\n\tsdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(accumulator) : "w"(b[0]), "w"(a), "i"(Lane));
    return accumulator;
  }
};

/// Sums each group of quantize_filter() in INT16, so that a multiply instruction computes 8 products.
struct Int8WideningProduct : LaneProduct<Int8WideningProduct, 2> {
  template <int Lane>
  static HWY_INLINE int32x4_t add_products(int32x4_t accumulator, int8x16_t a, const int8x16_t (&b)[2]) {
    const int8x16_t first = vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(a), Lane));
    const int8x16_t second = vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(a), Lane + 1));
    const int16x8_t low =
        vmlal_s8(vmull_s8(vget_low_s8(b[0]), vget_low_s8(first)), vget_low_s8(b[1]), vget_low_s8(second));
    const int16x8_t high = vmlal_high_s8(vmull_high_s8(b[0], first), b[1], second);
    return vpadalq_s16(accumulator, vpaddq_s16(low, high));
  }
};

struct Int16Product : LaneProduct<Int16Product, 1> {
  static HWY_INLINE int8x16_t convert_a(uint8x16_t a) { return vreinterpretq_s8_u8(a); }

  template <int Lane>
  static HWY_INLINE int32x4_t add_products(int32x4_t accumulator, int8x16_t a, const int8x16_t (&b)[1]) {
    const int32x4_t pairs = vreinterpretq_s32_s8(b[0]);
    accumulator = vmlal_laneq_s16(accumulator, vmovn_s32(pairs), vreinterpretq_s16_s8(a), 2 * Lane);
    return vmlal_laneq_s16(accumulator, vshrn_n_s32(pairs, 16), vreinterpretq_s16_s8(a), 2 * Lane + 1);
  }
};
#endif

/// The address that each iteration of a K loop prefetches, and its increment.
struct PrefetchCursor {
  const std::byte* address;
  Index step;
};

/// Computes the tiles in `rows`, for the panels from `first_panel` on that VectorCount covers.
template <class Product, int TileM, int VectorCount>
[[gnu::noinline, gnu::flatten]] void run_integer_tiles(const IntegerGemmArgs& args, Range rows, Index first_panel,
                                                       PrefetchCursor& cursor) {
  const Index panel_stride = Index{args.k} * integer_panel_width;
  const Index a_end = Index{args.k} * word_bytes;
  const Index c_stride = args.c_stride;
  const Index prefetch_step = cursor.step;
  const std::byte* prefetch_address = cursor.address;
  for (Index row = rows.begin; row < rows.end; row += TileM) {
    TileOperands<TileM> operands{.b = args.b + first_panel * panel_stride, .panel_stride = panel_stride};
    IntVec accumulators[TileM][VectorCount];
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      operands.a_rows[r] = prevent_optimization(args.a + std::min<Index>(row + r, args.m - 1) * args.a_stride);
      NIGHTJAR_UNROLL for (IntVec& accumulator : accumulators[r]) accumulator = hn::Zero(int_tag);
    }
    do {
      __builtin_prefetch(prefetch_address, /*rw=*/0, /*locality=*/2);  // into the L2 cache
      prefetch_address += prefetch_step;
      Product::accumulate(operands, accumulators);
      operands.b += Product::step_count * integer_panel_width;
      operands.a_byte_offset += Product::step_count * word_bytes;
    } while (operands.a_byte_offset != a_end);
    std::int32_t* c = args.c + row * c_stride + first_panel * integer_panel_width;
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      NIGHTJAR_UNROLL for (Index v = 0; v < VectorCount; ++v)
          hn::Store(accumulators[r][v], int_tag, c + v * lane_count);
      c = prevent_optimization(c + c_stride);
    }
  }
  cursor.address = prefetch_address;
}

/// Covers the rows with tiles of Product::tile_m rows, and then with at most two tiles of 4 rows.
template <class Product>
void run_integer_gemm(const IntegerGemmArgs& args) {
  constexpr int tile_m = Product::tile_m;
  const int padded_m = std::max(round_up(args.m, 2), 4);
  int full_tile_rows = padded_m / tile_m * tile_m;
  if (tile_m > 4 && (padded_m - full_tile_rows) % 4 != 0) full_tile_rows -= tile_m;
  const int panels_per_pass = register_count == 32 ? args.panel_count : 1;
  const int iteration_count =
      ceil_div(padded_m, tile_m) * (args.k / Product::step_count) * (args.panel_count / panels_per_pass);
  PrefetchCursor cursor{.address = args.prefetch_range.empty() ? args.a : args.prefetch_range.data(),
                        .step = ceil_div(static_cast<int>(args.prefetch_range.size()), iteration_count)};
  for (int panel = 0; panel < args.panel_count; panel += panels_per_pass)
    dispatch_count<max_panel_vectors / 2>(panels_per_pass, [&](auto panel_count) {
      run_integer_tiles<Product, tile_m, 2 * panel_count>(args, {.end = full_tile_rows}, panel, cursor);
      if (full_tile_rows < args.m)
        run_integer_tiles<Product, 4, 2 * panel_count>(args, {.begin = full_tile_rows, .end = args.m}, panel, cursor);
    });
}

template <class Product>
IntegerGemm make_integer_gemm(double cost, int a_zero_point = 0) {
  return {.run = run_integer_gemm<Product>,
          .k_granularity = Product::step_count,
          .a_zero_point = a_zero_point,
          .cost = cost};
}

}  // namespace

IntegerGemm select_int8_gemm() {
#if HWY_ARCH_X86
#if HWY_TARGET <= HWY_AVX2
  if (has_vnni()) return make_integer_gemm<BroadcastProduct<add_int8_dot_vnni>>(/*cost=*/.25);
#endif
  return make_integer_gemm<Int8PairProduct>(/*cost=*/.4);
#else
  return os::has_neon_dot_product() ? make_integer_gemm<Int8DotProduct>(/*cost=*/.25, neon_a_zero_point)
                                    : make_integer_gemm<Int8WideningProduct>(/*cost=*/.6, neon_a_zero_point);
#endif
}

IntegerGemm select_int16_gemm() {
#if HWY_ARCH_X86
#if HWY_TARGET <= HWY_AVX2
  if (has_vnni()) return make_integer_gemm<BroadcastProduct<add_int16_dot_vnni>>(/*cost=*/.5);
#endif
  return make_integer_gemm<BroadcastProduct<add_int16_dot>>(/*cost=*/.53);
#else
  return make_integer_gemm<Int16Product>(/*cost=*/1.1);
#endif
}

#endif
}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
