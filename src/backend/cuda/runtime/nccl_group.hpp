#pragma once

#include "backend/cuda/runtime/cuda_context.hpp"

namespace nightjar::cuda {

/// False if NCCL was not built in or is not installed.
bool is_nccl_installed();

/// Implements set_gpu_group_defaults().
void set_nccl_defaults(const std::string& interface);

/// Every rank must call this, each with a different GPU.
std::unique_ptr<DeviceGroup> join_nccl_group(CudaContext& context, const GroupRequest& request);

}  // namespace nightjar::cuda
