#pragma once

// Wrappers for every CUDA intrinsic and PTX instruction that the kernels use. Without nvcc, the simulator emulates
// them.

#ifndef __CUDACC__
#include "ptx_emulation.hpp"
#else

#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

#define NIGHTJAR_KERNEL(thread_count) __global__ __launch_bounds__(thread_count, 1) void
/// Limits register use so that at least `min_blocks` thread blocks fit on an SM.
#define NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(thread_count, min_blocks) \
  __global__ __launch_bounds__(thread_count, min_blocks) void
/// For a kernel parameter that is indexed at run time: prevents a copy to local memory.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define NIGHTJAR_GRID_CONSTANT const
#else
#define NIGHTJAR_GRID_CONSTANT const __grid_constant__
#endif
#define NIGHTJAR_DEVICE __device__ __forceinline__
#define NIGHTJAR_UNROLL _Pragma("unroll")
#define NIGHTJAR_NO_UNROLL _Pragma("unroll 1")

#ifdef __CUDA_ARCH__
#define NIGHTJAR_ARCH __CUDA_ARCH__
#else
#define NIGHTJAR_ARCH 0
#endif

namespace nightjar::cuda::ptx {

/// The compilation target: 750 for sm_75.
NIGHTJAR_DEVICE constexpr int get_architecture() { return NIGHTJAR_ARCH; }

NIGHTJAR_DEVICE int get_thread_index() { return static_cast<int>(threadIdx.x); }
NIGHTJAR_DEVICE dim3 get_block_index() { return blockIdx; }
NIGHTJAR_DEVICE dim3 get_grid_dim() { return gridDim; }

NIGHTJAR_DEVICE void* get_shared_memory() {
  extern __shared__ __align__(1024) uint4 memory[];
  return memory;
}

/// Programmatic dependent launch (PDL): from sm_90 on, a kernel starts while its predecessor is still running. Every
/// thread of every kernel must call this before it accesses memory that another kernel writes or reads.
NIGHTJAR_DEVICE void grid_dependency_wait() {
#if NIGHTJAR_ARCH >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// A hint to prefetch `bytes` of aligned memory into the L2 cache. A no-op before sm_90.
NIGHTJAR_DEVICE void prefetch_l2([[maybe_unused]] const void* source, [[maybe_unused]] int bytes) {
#if NIGHTJAR_ARCH >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(source)), "r"(bytes));
#endif
}

NIGHTJAR_DEVICE void sync_threads() { __syncthreads(); }
NIGHTJAR_DEVICE void sync_warp() { __syncwarp(); }
/// Returns `value` from the lane whose index is this lane's XOR `lane_mask`.
NIGHTJAR_DEVICE float shuffle_xor(float value, int lane_mask) { return __shfl_xor_sync(~0U, value, lane_mask); }
/// `value` must be equal in all lanes. Broadcasting it lets the compiler keep it in a uniform register.
NIGHTJAR_DEVICE int make_warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }
/// Orders this thread's memory accesses as observed by all threads of the device.
NIGHTJAR_DEVICE void thread_fence() { __threadfence(); }
/// Loads 16 aligned bytes through L2 only, for data that another block of this kernel wrote.
NIGHTJAR_DEVICE void load_bypassing_l1(float (&destination)[4], const float* source) {
  const float4 value = __ldcg(reinterpret_cast<const float4*>(source));
  destination[0] = value.x, destination[1] = value.y, destination[2] = value.z, destination[3] = value.w;
}
NIGHTJAR_DEVICE int atomic_add(int* address, int value) { return atomicAdd(address, value); }
NIGHTJAR_DEVICE void atomic_add(double* address, double value) { atomicAdd(address, value); }
NIGHTJAR_DEVICE void atomic_min(int* address, int value) { atomicMin(address, value); }
NIGHTJAR_DEVICE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }
NIGHTJAR_DEVICE float from_half(std::uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
NIGHTJAR_DEVICE std::uint16_t to_half(float value) { return __half_as_ushort(__float2half_rn(value)); }

NIGHTJAR_DEVICE unsigned pack_half2(float low, float high) {
  const __half2 half_pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const unsigned*>(&half_pair);
}

NIGHTJAR_DEVICE void unpack_half2(unsigned bits, float& low, float& high) {
  const float2 half_pair = __half22float2(*reinterpret_cast<const __half2*>(&bits));
  low = half_pair.x, high = half_pair.y;
}

NIGHTJAR_DEVICE unsigned to_shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// sm_80. Starts copying `bytes` from global memory to 16 aligned bytes of shared memory, and zero-fills the rest.
NIGHTJAR_DEVICE void cp_async([[maybe_unused]] void* destination, [[maybe_unused]] const void* source,
                              [[maybe_unused]] int bytes) {
#if NIGHTJAR_ARCH >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to_shared_address(destination)),
               "l"(__cvta_generic_to_global(source)), "r"(bytes)
               : "memory");
#endif
}

NIGHTJAR_DEVICE void cp_async_commit() {
#if NIGHTJAR_ARCH >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most the MaxPendingGroups newest of this thread's cp.async groups are pending.
template <int MaxPendingGroups>
NIGHTJAR_DEVICE void cp_async_wait() {
#if NIGHTJAR_ARCH >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(MaxPendingGroups) : "memory");
#endif
}

/// sm_75. Loads four 8x8 FP16 matrices. Lanes 8i to 8i + 7 supply the row addresses of matrix i.
template <bool Transposed>
NIGHTJAR_DEVICE void ldmatrix(unsigned (&destination)[4], [[maybe_unused]] const void* row_address) {
#if NIGHTJAR_ARCH >= 750
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(destination[0]), "=r"(destination[1]), "=r"(destination[2]), "=r"(destination[3])
                 : "r"(to_shared_address(row_address))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(destination[0]), "=r"(destination[1]), "=r"(destination[2]), "=r"(destination[3])
                 : "r"(to_shared_address(row_address))
                 : "memory");
  }
#else
  destination[0] = destination[1] = destination[2] = destination[3] = 0;
  __trap();
#endif
}

/// sm_75. Warp-wide c [16, 8] += A [16, 8] x B [8, 8]. Each register of A and B holds two FP16 values.
NIGHTJAR_DEVICE void mma_m16n8k8([[maybe_unused]] float (&c)[4], [[maybe_unused]] unsigned a0,
                                 [[maybe_unused]] unsigned a1, [[maybe_unused]] unsigned b) {
#if NIGHTJAR_ARCH >= 750
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a0), "r"(a1), "r"(b));
#endif
}

/// sm_80. Warp-wide c [16, 8] += A [16, 16] x B [16, 8].
NIGHTJAR_DEVICE void mma_m16n8k16([[maybe_unused]] float (&c)[4], [[maybe_unused]] const unsigned (&a)[4],
                                  [[maybe_unused]] unsigned b0, [[maybe_unused]] unsigned b1) {
#if NIGHTJAR_ARCH >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

/// Whether the target is sm_90a, where a warpgroup (four warps) multiplies directly from shared memory.
NIGHTJAR_DEVICE constexpr bool has_wgmma() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return true;
#else
  return false;
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define NIGHTJAR_SM90A(...) asm volatile(__VA_ARGS__)
#else
#define NIGHTJAR_SM90A(...)
#endif

/// Makes this thread's shared-memory writes visible to wgmma and TMA, once a barrier follows.
NIGHTJAR_DEVICE void fence_proxy_async() { NIGHTJAR_SM90A("fence.proxy.async.shared::cta;" :: : "memory"); }
NIGHTJAR_DEVICE void wgmma_fence() { NIGHTJAR_SM90A("wgmma.fence.sync.aligned;" :: : "memory"); }
NIGHTJAR_DEVICE void wgmma_commit() { NIGHTJAR_SM90A("wgmma.commit_group.sync.aligned;" :: : "memory"); }

template <int MaxPendingGroups>
NIGHTJAR_DEVICE void wgmma_wait() {
  NIGHTJAR_SM90A("wgmma.wait_group.sync.aligned %0;" ::"n"(MaxPendingGroups) : "memory");
}

/// A compiler barrier: prevents moving a use of `value` across this point.
NIGHTJAR_DEVICE void wgmma_fence_operand(float& value) { asm volatile("" : "+f"(value)::"memory"); }

/// Starts c [64, 8 * FragmentCount] += A [64, 16] x B [16, 8 * FragmentCount], with A and B in shared memory.
/// The operands after the descriptors are scale-d, scale-a and scale-b (all 1), then the transpose flags of A and B.
template <bool Transposed, int FragmentCount>
NIGHTJAR_DEVICE void wgmma([[maybe_unused]] float (&c)[FragmentCount][4], [[maybe_unused]] std::uint64_t a_descriptor,
                           [[maybe_unused]] std::uint64_t b_descriptor) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define NIGHTJAR_FRAGMENT(f) "+f"(c[f][0]), "+f"(c[f][1]), "+f"(c[f][2]), "+f"(c[f][3])
#define NIGHTJAR_FOUR_FRAGMENTS(f) \
  NIGHTJAR_FRAGMENT(f), NIGHTJAR_FRAGMENT(f + 1), NIGHTJAR_FRAGMENT(f + 2), NIGHTJAR_FRAGMENT(f + 3)
  if constexpr (FragmentCount == 4)
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, "
        "%16, %17, 1, 1, 1, %18, %18;"
        : NIGHTJAR_FOUR_FRAGMENTS(0)
        : "l"(a_descriptor), "l"(b_descriptor), "n"(int{Transposed}));
  if constexpr (FragmentCount == 8)
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
        "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
        "%32, %33, 1, 1, 1, %34, %34;"
        : NIGHTJAR_FOUR_FRAGMENTS(0), NIGHTJAR_FOUR_FRAGMENTS(4)
        : "l"(a_descriptor), "l"(b_descriptor), "n"(int{Transposed}));
  if constexpr (FragmentCount == 16)
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
        "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
        "%59, %60, %61, %62, %63}, "
        "%64, %65, 1, 1, 1, %66, %66;"
        : NIGHTJAR_FOUR_FRAGMENTS(0), NIGHTJAR_FOUR_FRAGMENTS(4), NIGHTJAR_FOUR_FRAGMENTS(8),
          NIGHTJAR_FOUR_FRAGMENTS(12)
        : "l"(a_descriptor), "l"(b_descriptor), "n"(int{Transposed}));
  if constexpr (FragmentCount == 32)
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
        "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
        "%59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, "
        "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, "
        "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, "
        "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
        "%128, %129, 1, 1, 1, %130, %130;"
        : NIGHTJAR_FOUR_FRAGMENTS(0), NIGHTJAR_FOUR_FRAGMENTS(4), NIGHTJAR_FOUR_FRAGMENTS(8),
          NIGHTJAR_FOUR_FRAGMENTS(12), NIGHTJAR_FOUR_FRAGMENTS(16), NIGHTJAR_FOUR_FRAGMENTS(20),
          NIGHTJAR_FOUR_FRAGMENTS(24), NIGHTJAR_FOUR_FRAGMENTS(28)
        : "l"(a_descriptor), "l"(b_descriptor), "n"(int{Transposed}));
#endif
}

// TMA loads into shared memory. An mbarrier phase completes when the bytes given to mbarrier_expect_tx() have arrived.

/// Returns true in exactly one lane of the warp.
NIGHTJAR_DEVICE bool elect_one() {
  int is_elected = 0;
  NIGHTJAR_SM90A(
      "{\n\t.reg .pred one;\n\telect.sync _|one, 0xffffffff;\n\tselp.s32 %0, 1, 0, one;\n}" : "=r"(is_elected));
  return is_elected != 0;
}

NIGHTJAR_DEVICE void mbarrier_init([[maybe_unused]] std::uint64_t* barrier) {
  NIGHTJAR_SM90A("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(to_shared_address(barrier)) : "memory");
}

NIGHTJAR_DEVICE void mbarrier_expect_tx([[maybe_unused]] std::uint64_t* barrier, [[maybe_unused]] int bytes) {
  NIGHTJAR_SM90A("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(to_shared_address(barrier)),
                 "r"(bytes) : "memory");
}

/// Waits for the latest phase with this `parity` to complete. Traps after 2^24 attempts instead of hanging.
NIGHTJAR_DEVICE void mbarrier_wait([[maybe_unused]] std::uint64_t* barrier, [[maybe_unused]] int parity) {
  NIGHTJAR_SM90A(
      "{\n\t.reg .pred ended;\n\t.reg .u32 tries;\n\tmov.u32 tries, 0;\n"
      "again:\n\tmbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n\t@ended bra done;\n\t"
      "add.u32 tries, tries, 1;\n\tsetp.lt.u32 ended, tries, 0x1000000;\n\t@ended bra again;\n\ttrap;\n"
      "done:\n}" ::"r"(to_shared_address(barrier)),
      "r"(parity) : "memory");
}

NIGHTJAR_DEVICE void prefetch_tma_descriptor([[maybe_unused]] const CUtensorMap& descriptor) {
  NIGHTJAR_SM90A("prefetch.tensormap [%0];" ::"l"(&descriptor));
}

/// Loads the box of a 5-D tensor that starts at (coord0, coord1, 0, 0, coord4).
NIGHTJAR_DEVICE void tma_load_tile([[maybe_unused]] void* destination, [[maybe_unused]] const CUtensorMap& descriptor,
                                   [[maybe_unused]] std::uint64_t* barrier, [[maybe_unused]] int coord0,
                                   [[maybe_unused]] int coord1, [[maybe_unused]] int coord4) {
  NIGHTJAR_SM90A(
      "cp.async.bulk.tensor.5d.shared::cluster.global.tile.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %6, %6, %5}], [%2];" ::"r"(to_shared_address(destination)),
      "l"(&descriptor), "r"(to_shared_address(barrier)), "r"(coord0), "r"(coord1), "r"(coord4), "r"(0) : "memory");
}

/// Loads the input at offset (dx, dy) of consecutive windows, starting with the window at (x, y) of image
/// `image_index`.
NIGHTJAR_DEVICE void tma_load_im2col([[maybe_unused]] void* destination, [[maybe_unused]] const CUtensorMap& descriptor,
                                     [[maybe_unused]] std::uint64_t* barrier, [[maybe_unused]] int channel,
                                     [[maybe_unused]] int x, [[maybe_unused]] int y, [[maybe_unused]] int image_index,
                                     [[maybe_unused]] int dx, [[maybe_unused]] int dy) {
  NIGHTJAR_SM90A(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to_shared_address(destination)),
      "l"(&descriptor), "r"(to_shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(image_index),
      "h"(static_cast<std::uint16_t>(dx)), "h"(static_cast<std::uint16_t>(dy)) : "memory");
}

/// With `use_pdl`, the kernel may start before its predecessor has finished.
template <class... Args>
cudaError_t launch_kernel(void (*kernel)(Args...), dim3 grid_dim, int thread_count, int shared_bytes,
                          cudaStream_t cuda_stream, bool use_pdl, Args... args) {
  void* arg_pointers[] = {&args...};
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid_dim,
                                  .blockDim = dim3(thread_count),
                                  .dynamicSmemBytes = static_cast<std::size_t>(shared_bytes),
                                  .stream = cuda_stream,
                                  .attrs = &attribute,
                                  .numAttrs = use_pdl ? 1U : 0U};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), arg_pointers);
}

}  // namespace nightjar::cuda::ptx

#endif
