// The register tile that the FP32 and INT16 GEMMs accumulate in. Included once per Highway target.

#if defined(NIGHTJAR_CPU_MICRO_KERNEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_MICRO_KERNEL_INL
#undef NIGHTJAR_CPU_MICRO_KERNEL_INL
#else
#define NIGHTJAR_CPU_MICRO_KERNEL_INL
#endif

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

/// The number of K indices in one iteration of RegisterTile::accumulate_unrolled(). On the other targets, an iteration
/// is long enough without unrolling, and GCC would spill accumulators.
constexpr int k_unroll = HWY_ARCH_ARM_A64 || HWY_TARGET == HWY_AVX2 ? 4 : 1;

HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, /*rw=*/0, /*locality=*/2); }

/// Prefetches a range of memory evenly over the K loops of a GEMM.
class RangePrefetcher {
 public:
  /// `k_count` is the total number of K indices, over all tiles. With an empty `range`, it prefetches a constant,
  /// because an invalid address would cost a page walk.
  HWY_INLINE RangePrefetcher(std::span<const float> range, int k_count)
      : address_(range.empty() ? reinterpret_cast<const char*>(&k_unroll)
                               : reinterpret_cast<const char*>(range.data())),
        step_(range.empty() ? 0 : ceil_div(static_cast<int>(range.size_bytes()), k_count)) {}

  /// Covers the part of the range for KCount indices, with one instruction for every two.
  template <int KCount>
  HWY_INLINE void prefetch() {
    NIGHTJAR_UNROLL for (int i = 0; i < KCount; i += 2) prefetch_to_l2(address_ + i * step_);
    address_ = prevent_optimization(address_ + KCount * step_);
  }

 private:
  const char* address_;
  Index step_;
};

/// Returns the rows of the next tile. A tile of fewer than 4 rows is bound by FMA latency, so the last two tiles split
/// their rows evenly if one of them would have fewer.
HWY_INLINE int choose_next_tile_m(int remaining_rows, int tile_m) {
  if (remaining_rows >= tile_m + 4) return tile_m;
  return remaining_rows > tile_m ? remaining_rows / 2 : remaining_rows;
}

/// accumulator + a * b. With IsInt16, each lane of a and b holds two INT16 values and the accumulator is INT32.
template <bool IsInt16>
HWY_INLINE Vec multiply_add(Vec a, Vec b, Vec accumulator) {
  // Inline assembly, because with intrinsics GCC keeps each accumulator in two vector types and runs out of registers.
#if HWY_TARGET <= HWY_AVX3
  if constexpr (IsInt16) {
    auto raw_accumulator = accumulator.raw;
    asm("vpdpwssd %2, %1, %0" : "+v"(raw_accumulator) : "v"(a.raw), "v"(b.raw));
    return Vec{raw_accumulator};
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (IsInt16) {
    auto raw_accumulator = accumulator.raw;
    auto pair_sums = a.raw;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(raw_accumulator), "=x"(pair_sums) : "x"(a.raw), "x"(b.raw));
    return Vec{raw_accumulator};
  }
#endif
  return hn::MulAdd(a, b, accumulator);
}

/// A tile of C, TileM rows x VectorCount vectors, and the addresses of its rows of A.
template <int TileM, int VectorCount, bool IsInt16>
class RegisterTile {
 public:
  /// `biases` may be null. With IsInt16, they are added by dequantize() instead.
  HWY_INLINE RegisterTile(const float* first_row, Index a_stride, const float* biases) {
    NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) {
      const Vec initial_value = IsInt16 ? zeros() : load_bias(biases, v);
      NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) accumulators_[r][v] = initial_value;
    }
    a_[0] = first_row;
    NIGHTJAR_UNROLL for (int r = 1; r < TileM; ++r) a_[r] = prevent_optimization(a_[r - 1] + a_stride);
  }

  /// Adds the products of one K index: the elements at `a_offset` in the rows of A, and the row `b`.
  HWY_INLINE void accumulate(Index a_offset, const float* b) {
    Vec b_vectors[VectorCount];
    NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) b_vectors[v] = load(b + v * lane_count);
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      const Vec a_value = splat(a_[r][a_offset]);
      NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) accumulators_[r][v] =
          multiply_add<IsInt16>(a_value, b_vectors[v], accumulators_[r][v]);
    }
  }

  /// Adds the products of K indices [0, k), where the rows of A are contiguous. Each iteration calls prefetch().
  HWY_INLINE void accumulate_unrolled(Index k, const float* b, Index ldb, const auto& prefetch) {
    const Index unrolled_end = k & -k_unroll;
    Index k_index = 0;
    while (k_index != unrolled_end) {
      prefetch();
      accumulate_iteration(k_index, b, ldb);
      b += k_unroll * ldb;
      k_index = prevent_optimization(k_index + k_unroll);
    }
    for (; HWY_UNLIKELY(k_index != k); ++k_index, b += ldb) accumulate_in_fixed_registers(k_index, b);
  }

  /// Converts INT32 sums to FP32. The scale of each row of A is at `a_scale_offset`. Does nothing in FP32.
  HWY_INLINE void dequantize(Index a_scale_offset, const float* b_scales, const float* biases) {
    if constexpr (IsInt16) {
      NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) {
        const Vec b_scale = load(b_scales + v * lane_count);
        const Vec bias = load_bias(biases, v);
        NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
          const Vec dot_product = hn::ConvertTo(float_tag, hn::BitCast(int_tag, accumulators_[r][v]));
          accumulators_[r][v] = hn::MulAdd(dot_product * splat(a_[r][a_scale_offset]), b_scale, bias);
        }
      }
    }
  }

  HWY_INLINE void apply_leaky_relu(Vec negative_slope) {
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) accumulators_[r][v] =
          leaky_relu(accumulators_[r][v], negative_slope);
    }
  }

  /// `tail_columns` is the number of valid lanes in each row's last vector.
  HWY_INLINE void add_rows(const float* src, Index stride, int tail_columns) {
    for_each_accumulator(src, stride, tail_columns, [](Vec& accumulator, const float* address, int count) {
      accumulator += load(address, count);
    });
  }

  HWY_INLINE void store_rows(float* dst, Index stride, int tail_columns) {
    for_each_accumulator(dst, stride, tail_columns,
                         [](Vec accumulator, float* address, int count) { store(accumulator, address, count); });
  }

 private:
  HWY_INLINE void accumulate_iteration(Index a_offset, const float* b, Index ldb) {
#if HWY_ARCH_ARM_A64
    // One register holds the K indices of each row of A, and its lanes are the multipliers.
    static_assert(k_unroll == lane_count);
    Vec a_vectors[TileM];
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) a_vectors[r] = load(a_[r] + a_offset);
    accumulate_lanes<0>(a_vectors, b, ldb);
#else
    NIGHTJAR_UNROLL for (int i = 0; i < k_unroll; ++i) accumulate_in_fixed_registers(a_offset + i, b + i * ldb);
#endif
  }

#if HWY_ARCH_ARM_A64
  /// A recursion and not a lambda, whose captures would keep the accumulators in memory.
  template <int Lane>
  HWY_INLINE void accumulate_lanes(const Vec (&a_vectors)[TileM], const float* b, Index ldb) {
    NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v) {
      const Vec b_vector = load(b + v * lane_count);
      NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) accumulators_[r][v] =
          Vec(vfmaq_laneq_f32(accumulators_[r][v].raw, b_vector.raw, a_vectors[r].raw, Lane));
    }
    if constexpr (Lane + 1 < lane_count) accumulate_lanes<Lane + 1>(a_vectors, b + ldb, ldb);
  }
#endif

  /// accumulate() for an unrolled loop. With 16 registers, GCC spills accumulators there unless the operands are fixed.
  HWY_INLINE void accumulate_in_fixed_registers(Index a_offset, const float* b) {
#if HWY_TARGET == HWY_AVX2 && !HWY_IS_ASAN  // ASan does not check the loads of inline assembly
    if constexpr (VectorCount == 2) {
      register __m256 b0 asm("ymm0") = load(b).raw;
      register __m256 b1 asm("ymm1") = load(b + lane_count).raw;
      NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
        auto sum0 = accumulators_[r][0].raw;
        auto sum1 = accumulators_[r][1].raw;
        asm volatile(
            "vbroadcastss %2, %%ymm2\n"
            ".if %c5\n"
            "vpmaddwd %3, %%ymm2, %%ymm3; vpaddd %%ymm3, %0, %0; vpmaddwd %4, %%ymm2, %%ymm3; vpaddd %%ymm3, %1, %1\n"
            ".else\n"
            "vfmadd231ps %3, %%ymm2, %0; vfmadd231ps %4, %%ymm2, %1\n"
            ".endif"
            : "+x"(sum0), "+x"(sum1)
            : "m"(a_[r][a_offset]), "x"(b0), "x"(b1), "i"(IsInt16 ? 1 : 0)
            : "xmm2", "xmm3");
        accumulators_[r][0] = Vec{sum0};
        accumulators_[r][1] = Vec{sum1};
      }
      return;
    }
#endif
    accumulate(a_offset, b);
  }

  static HWY_INLINE Vec load_bias(const float* biases, int v) {
    return biases ? load(biases + v * lane_count) : zeros();
  }

  /// Calls body(accumulator, address of its elements in `row_data`, valid lane count).
  template <class T, class Body>
  HWY_INLINE void for_each_accumulator(T* row_data, Index stride, int tail_columns, const Body& body) {
    NIGHTJAR_UNROLL for (int r = 0; r < TileM; ++r) {
      NIGHTJAR_UNROLL for (int v = 0; v < VectorCount; ++v)
          body(accumulators_[r][v], row_data + v * lane_count, v == VectorCount - 1 ? tail_columns : lane_count);
      row_data = __builtin_constant_p(stride) ? row_data + stride : prevent_optimization(row_data + stride);
    }
  }

  Vec accumulators_[TileM][VectorCount];
  const float* a_[TileM];
};

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
