#pragma once

#include <cuda_runtime_api.h>

#include "kernel_executor.hpp"
#include "simulator.hpp"

namespace nightjar::sim {

cudaError_t launch(const void* kernel, cudaStream_t stream, KernelLaunch launch);

/// Runs the stream's pending tasks, then blocks it until `is_ready` returns true. Only cudaStreamQuery polls that.
void block_stream(cudaStream_t stream, std::function<bool()> is_ready);

/// Writes one line per device: has_context, launch_count and peak_bytes.
void write_usage_report(const std::string& path);

/// Enqueues `task`, the computation of a cuDNN call.
cudaError_t launch_cudnn(cudaStream_t stream, std::function<void()> task);

}  // namespace nightjar::sim
