#pragma once

#include "backend/cuda/cuda_backend.hpp"

namespace nightjar::cuda {

/// Self-tests the kernels, or reads the results from options.cache. Adds each convolution algorithm that fails to
/// options.failed_algorithms, with a warning. Throws GpuUnavailable if any other kernel fails.
void validate_kernels(CudaBackendOptions& options, const LogCallback& warn);

}  // namespace nightjar::cuda
