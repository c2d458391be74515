#pragma once

// CPU emulation of each wrapper in backend/cuda/kernels/ptx.cuh.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <source_location>
#include <utility>

#include "runtime.hpp"

#define NIGHTJAR_KERNEL(thread_count) void
#define NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(thread_count, min_blocks) void
#define NIGHTJAR_GRID_CONSTANT const
#define NIGHTJAR_DEVICE inline
#define NIGHTJAR_UNROLL
#define NIGHTJAR_NO_UNROLL

namespace nightjar::cuda::ptx {

inline int get_architecture() { return 10 * sim::thread_context.arch; }
inline int get_thread_index() { return sim::thread_context.thread_index; }
inline dim3 get_block_index() { return sim::thread_context.block_index; }
inline dim3 get_grid_dim() { return sim::thread_context.grid_dim; }
inline void* get_shared_memory() { return sim::thread_context.shared_memory; }

inline void sync_threads(std::source_location call_site = std::source_location::current()) {
  sim::sync_block(static_cast<int>(call_site.line()));
}
void sync_warp();
float shuffle_xor(float value, int lane_mask);
inline void grid_dependency_wait() { sim::wait_for_grid_dependency(); }

/// Reads the first and last byte, so that ASan checks the range.
inline void prefetch_l2(const void* source, int bytes) {
  for (const int offset : {0, bytes - 1}) [[maybe_unused]]
    const char byte = static_cast<const volatile char*>(source)[offset];
}

inline int make_warp_uniform(int value) { return value; }
inline void thread_fence() {}
inline void load_bypassing_l1(float (&destination)[4], const float* source) { std::copy_n(source, 4, destination); }

// Fibers are never preempted, so these need no atomic instructions.
inline int atomic_add(int* address, int value) { return std::exchange(*address, *address + value); }
inline void atomic_add(double* address, double value) { *address += value; }
inline void atomic_min(int* address, int value) { *address = std::min(*address, value); }
inline unsigned multiply_high(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }
inline float from_half(std::uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline std::uint16_t to_half(float value) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value)); }

inline unsigned pack_half2(float low, float high) { return to_half(low) | unsigned{to_half(high)} << 16; }
inline void unpack_half2(unsigned bits, float& low, float& high) {
  low = from_half(bits);
  high = from_half(bits >> 16);
}

inline unsigned to_shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - static_cast<const char*>(get_shared_memory());
}

void cp_async(void* destination, const void* source, int bytes);
inline void cp_async_commit() { sim::commit_cp_async_group(); }

template <int MaxPendingGroups>
void cp_async_wait() {
  sim::wait_cp_async_groups(MaxPendingGroups);
}

template <bool Transposed>
void ldmatrix(unsigned (&destination)[4], const void* row_address);
void mma_m16n8k8(float (&c)[4], unsigned a0, unsigned a1, unsigned b);
void mma_m16n8k16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

inline bool has_wgmma() { return get_architecture() == 900; }
inline void fence_proxy_async() {}
inline void wgmma_fence() {}
inline void wgmma_fence_operand(float& /*value*/) {}
inline void wgmma_commit() { sim::commit_wgmma_group(); }
void start_wgmma(float* c, int fragment_count, std::uint64_t a_descriptor, std::uint64_t b_descriptor, bool transposed);

template <bool Transposed, int FragmentCount>
void wgmma(float (&c)[FragmentCount][4], std::uint64_t a_descriptor, std::uint64_t b_descriptor) {
  start_wgmma(&c[0][0], FragmentCount, a_descriptor, b_descriptor, Transposed);
}

template <int MaxPendingGroups>
void wgmma_wait() {
  sim::wait_wgmma_groups(MaxPendingGroups);
}

inline bool elect_one() { return get_thread_index() % 32 == 0; }
inline void mbarrier_init(std::uint64_t* barrier) { sim::init_mbarrier(barrier); }
inline void mbarrier_expect_tx(std::uint64_t* barrier, int bytes) { sim::expect_bytes(barrier, bytes); }
inline void mbarrier_wait(std::uint64_t* barrier, int parity) { sim::wait_for_phase(barrier, parity); }
inline void prefetch_tma_descriptor(const CUtensorMap& /*descriptor*/) {}
void tma_load_tile(void* destination, const CUtensorMap& descriptor, std::uint64_t* barrier, int coord0, int coord1,
                   int coord4);
void tma_load_im2col(void* destination, const CUtensorMap& descriptor, std::uint64_t* barrier, int channel, int x,
                     int y, int image_index, int dx, int dy);

template <class... Args>
cudaError_t launch_kernel(void (*kernel)(Args...), dim3 grid_dim, int thread_count, int shared_bytes,
                          cudaStream_t cuda_stream, bool /*use_pdl*/, Args... args) {
  return sim::launch(
      reinterpret_cast<const void*>(kernel), cuda_stream,
      {.grid_dim = grid_dim, .threads_per_block = thread_count, .shared_bytes = shared_bytes, .body = [=] {
         kernel(args...);
       }});
}

}  // namespace nightjar::cuda::ptx
