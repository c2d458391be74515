#pragma once

#include <vector>

#include "backend/cuda/cuda_backend.hpp"

namespace nightjar::cuda {

/// The algorithms that a backend with `options` can run, whether or not they pass their self-test.
std::vector<ConvAlgorithm> get_available_algorithms(const CudaBackendOptions& options);

/// Factories for backends that prefer `algorithm`, and together cover all its tile shapes.
std::vector<BackendFactory> make_backend_variants(CudaBackendOptions options, ConvAlgorithm algorithm);

}  // namespace nightjar::cuda
