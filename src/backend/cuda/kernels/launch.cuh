#pragma once

#include <type_traits>

#include "backend/cuda/kernels/kernels.hpp"
#include "backend/cuda/kernels/ptx.cuh"

namespace nightjar::cuda {

constexpr int threads_per_block = 256;
/// A kernel must opt in to use more dynamic shared memory than this.
constexpr int default_max_shared_bytes = 48 * 1024;

struct KernelLaunchConfig {
  dim3 grid_dim;
  int thread_count = threads_per_block, shared_bytes = 0;
};

template <class... Args>
void launch_kernel(LaunchContext& context, const char* kernel_name, void (*kernel)(Args...),
                   const KernelLaunchConfig& config, std::type_identity_t<Args>... args) {
  cudaError_t status = cudaSuccess;
  // Always set the device's maximum, since other host threads may be launching the same kernel with other sizes.
  if (config.shared_bytes > default_max_shared_bytes)
    status = cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  context.max_shared_memory_bytes);
  if (status == cudaSuccess)
    status = ptx::launch_kernel(kernel, config.grid_dim, config.thread_count, config.shared_bytes, context.stream,
                                /*use_pdl=*/context.architecture >= 90, args...);
  context.check_launch(kernel_name, status);
}

/// Enough blocks to fill the device, for a grid-stride loop over `count` indices with for_each_index().
inline KernelLaunchConfig make_grid_stride_config(const LaunchContext& context, Index count) {
  constexpr Index max_blocks_per_sm = 16;
  return {.grid_dim = static_cast<unsigned>(
              clamp<Index>(ceil_div<Index>(count, threads_per_block), 1, max_blocks_per_sm * context.sm_count))};
}

template <class Body>
NIGHTJAR_DEVICE void for_each_index(Index count, const Body& body) {
  for (Index i = Index{ptx::get_block_index().x} * threads_per_block + ptx::get_thread_index(); i < count;
       i += Index{ptx::get_grid_dim().x} * threads_per_block)
    body(i);
}

}  // namespace nightjar::cuda
