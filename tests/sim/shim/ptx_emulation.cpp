// Emulation of the warp-level instructions, following the fragment layouts in the PTX manual. Lane 4g + t holds, in one
// register, elements 2t and 2t + 1 of row g of an 8x8 matrix. This file is compiled without sanitizers, so it checks
// the kernels' shared-memory addresses itself.

#include "ptx_emulation.hpp"

#ifdef __F16C__
#include <immintrin.h>
#endif

#include <array>
#include <cstdlib>
#include <cstring>
#include <print>

namespace nightjar::cuda::ptx {
namespace {

void require(bool condition, const char* description) {
  if (condition) return;
  std::println(stderr, "simulator: {} on sm_{}", description, sim::get_config().arch);
  std::abort();
}

/// Eight FP16 values: one row of an 8x8 matrix, or one register from each of four lanes.
using HalfRow = std::array<unsigned, 4>;

void convert_row(const HalfRow& row, float* destination) {
#ifdef __F16C__
  _mm256_storeu_ps(destination, _mm256_cvtph_ps(std::bit_cast<__m128i>(row)));
#else
  for (int i = 0; i < 8; ++i) destination[i] = from_half(row[i / 2] >> i % 2 * 16);
#endif
}

HalfRow load_shared_row(const void* address) {
  require(sim::is_in_shared_memory(address, sizeof(HalfRow)), "a matrix row outside shared memory");
  HalfRow row;
  std::memcpy(&row, address, sizeof row);
  return row;
}

struct LdmatrixArgs {
  unsigned* destination;
  const void* row_address;
};

template <bool Transposed>
void emulate_ldmatrix(void* const (&lane_args)[32]) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<std::uint16_t, 8> rows[8];
    for (int row = 0; row < 8; ++row)
      rows[row] = std::bit_cast<std::array<std::uint16_t, 8>>(
          load_shared_row(static_cast<LdmatrixArgs*>(lane_args[8 * matrix + row])->row_address));
    const auto get_element = [&](int row, int column) -> unsigned {
      return Transposed ? rows[column][row] : rows[row][column];
    };
    for (int row = 0; row < 8; ++row)
      for (int pair = 0; pair < 4; ++pair)
        static_cast<LdmatrixArgs*>(lane_args[4 * row + pair])->destination[matrix] =
            get_element(row, 2 * pair) | get_element(row, 2 * pair + 1) << 16;
  }
}

/// Adds a [16, K] x b [K, 8] to one accumulator fragment. get_fragment(lane) returns that lane's four accumulators.
template <int K, class GetFragment>
void accumulate_fragment(const float (&a)[16][K], const float (&b)[K][8], const GetFragment& get_fragment) {
  using Float8 [[gnu::vector_size(32)]] = float;
  const int k_count = sim::get_config().corrupt_mma != 0 ? K - 1 : K;
  for (int first_row = 0; first_row < 16; first_row += 8) {
    Float8 sums[8] = {};
    for (int k = 0; k < k_count; ++k) {
      Float8 b_row;
      std::memcpy(&b_row, b[k], sizeof b_row);
      for (int row = 0; row < 8; ++row) sums[row] += a[first_row + row][k] * b_row;
    }
    for (int row = 0; row < 8; ++row)
      for (int pair = 0; pair < 4; ++pair) {
        float* accumulators = get_fragment(4 * row + pair) + first_row / 4;
        const float result[] = {accumulators[0] + sums[row][2 * pair], accumulators[1] + sums[row][2 * pair + 1]};
        std::memcpy(accumulators, result, sizeof result);
      }
  }
}

/// Stores `row` as eight consecutive elements of a column of `matrix`.
template <int RowCount, int ColumnCount>
void convert_to_column(const HalfRow& row, float (&matrix)[RowCount][ColumnCount], int first_row, int column) {
  float values[8];
  convert_row(row, values);
  for (int i = 0; i < 8; ++i) matrix[first_row + i][column] = values[i];
}

struct MmaArgs {
  float* c;
  unsigned a[4], b[2];
};

template <int K>
void emulate_mma(void* const (&lane_args)[32]) {
  const auto get_args = [&](int lane) -> const MmaArgs& { return *static_cast<MmaArgs*>(lane_args[lane]); };
  float a[16][K];
  float b[K][8];
  for (int row = 0; row < 8; ++row) {
    const auto gather_row = [&](auto operand, int register_index) {
      const auto get_register = [&](int pair) { return (get_args(4 * row + pair).*operand)[register_index]; };
      return HalfRow{get_register(0), get_register(1), get_register(2), get_register(3)};
    };
    for (int k = 0; k < K; k += 8) {
      convert_row(gather_row(&MmaArgs::a, k / 4), &a[row][k]);
      convert_row(gather_row(&MmaArgs::a, k / 4 + 1), &a[row + 8][k]);
      convert_to_column(gather_row(&MmaArgs::b, k / 8), b, k, row);
    }
  }
  accumulate_fragment(a, b, [&](int lane) { return get_args(lane).c; });
}

struct ShuffleArgs {
  float value, result;
  int lane_mask;
};

/// Loads 16 bytes through a wgmma descriptor with the 128-byte swizzle: eight K values of M or N index `mn`, or if
/// `transposed`, eight M or N values of K index `k`.
HalfRow load_operand_row(std::uint64_t descriptor, bool transposed, int mn, int k) {
  require(descriptor >> 62 == 1, "a descriptor without the 128-byte swizzle");
  const auto get_field = [&](int bit_offset) { return static_cast<int>(descriptor >> bit_offset & 0x3fff) << 4; };
  const int start_address = get_field(0);
  const int panel_stride = get_field(16);
  const int eight_row_stride = get_field(32);
  const int address =
      start_address + (transposed ? mn / 64 * panel_stride + mn % 64 * 2 + k / 8 * eight_row_stride + k % 8 * 128
                                  : mn / 8 * eight_row_stride + mn % 8 * 128 + k * 2);
  // The swizzle XORs address bits 7-9 (the row) into bits 4-6 (the 16-byte vector).
  return load_shared_row(static_cast<const char*>(get_shared_memory()) + (address ^ (address >> 7 & 7) << 4));
}

/// Computes one warp's 16 rows of a wgmma.
void emulate_wgmma(void* const (&lane_args)[32]) {
  const auto get_args = [&](int lane) -> const sim::WgmmaArgs& {
    return *static_cast<sim::WgmmaArgs*>(lane_args[lane]);
  };
  const sim::WgmmaArgs args = get_args(0);
  float a[16][16];
  for (int i = 0; i < 16; ++i)
    for (int j = 0; j < 16; j += 8)
      if (args.transposed) {
        convert_to_column(load_operand_row(args.a_descriptor, /*transposed=*/true, args.first_row + j, i), a, j, i);
      } else {
        convert_row(load_operand_row(args.a_descriptor, /*transposed=*/false, args.first_row + i, j), &a[i][j]);
      }
  for (int fragment = 0; fragment < args.fragment_count; ++fragment) {
    float b[16][8];
    for (int i = 0; i < 16; ++i)
      if (args.transposed) {
        convert_row(load_operand_row(args.b_descriptor, /*transposed=*/true, 8 * fragment, i), b[i]);
      } else {
        convert_to_column(load_operand_row(args.b_descriptor, /*transposed=*/false, 8 * fragment + i % 8, i / 8 * 8), b,
                          i / 8 * 8, i % 8);
      }
    accumulate_fragment(a, b, [&](int lane) { return get_args(lane).c + std::ptrdiff_t{4} * fragment; });
  }
}

}  // namespace

float shuffle_xor(float value, int lane_mask) {
  ShuffleArgs args{.value = value, .lane_mask = lane_mask};
  sim::run_warp_operation(
      [](void* const(&lane_args)[32]) {
        for (int lane = 0; lane < 32; ++lane) {
          auto& current = *static_cast<ShuffleArgs*>(lane_args[lane]);
          current.result = static_cast<ShuffleArgs*>(lane_args[lane ^ current.lane_mask])->value;
        }
      },
      &args);
  return args.result;
}

void start_wgmma(float* c, int fragment_count, std::uint64_t a_descriptor, std::uint64_t b_descriptor,
                 bool transposed) {
  require(has_wgmma(), "wgmma");
  sim::issue_wgmma(emulate_wgmma, {.c = c,
                                   .fragment_count = fragment_count,
                                   .a_descriptor = a_descriptor,
                                   .b_descriptor = b_descriptor,
                                   .transposed = transposed,
                                   .first_row = get_thread_index() % 128 / 32 * 16});
}

void sync_warp() {
  sim::run_warp_operation([](void* const(&)[32]) {}, nullptr);
}

void cp_async(void* destination, const void* source, int bytes) {
  require(get_architecture() >= 800, "cp.async");
  sim::issue_cp_async(destination, source, bytes);
}

template <bool Transposed>
void ldmatrix(unsigned (&destination)[4], const void* row_address) {
  require(get_architecture() >= 750 && reinterpret_cast<std::uintptr_t>(row_address) % 16 == 0,
          "unsupported or misaligned ldmatrix");
  LdmatrixArgs args{.destination = destination, .row_address = row_address};
  sim::run_warp_operation(emulate_ldmatrix<Transposed>, &args);
}

template void ldmatrix<false>(unsigned (&)[4], const void*);
template void ldmatrix<true>(unsigned (&)[4], const void*);

void mma_m16n8k8(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  require(get_architecture() >= 750, "mma.m16n8k8");
  MmaArgs args{.c = c, .a = {a0, a1}, .b = {b}};
  sim::run_warp_operation(emulate_mma<8>, &args);
}

void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  require(get_architecture() >= 800, "mma.m16n8k16");
  MmaArgs args{.c = c, .a = {a[0], a[1], a[2], a[3]}, .b = {b0, b1}};
  sim::run_warp_operation(emulate_mma<16>, &args);
}

}  // namespace nightjar::cuda::ptx
