#pragma once

#include "backend/cuda/cuda_backend.hpp"

namespace nightjar::cuda {

/// The faster precision of a GPU that supports both. Some sm_75 GPUs (GTX 1650 and 1660) have no tensor cores and run
/// `mma` slowly, and no device attribute identifies them. On sm_75 this therefore times a convolution in both
/// precisions once, and stores the result in `options.cache`.
DataType choose_default_precision(CudaBackendOptions& options);

}  // namespace nightjar::cuda
