#pragma once

#include <optional>
#include <set>

#include "backend/backend.hpp"
#include "backend/cuda/autotune/autotune_cache.hpp"
#include "backend/cuda/conv_problem.hpp"

namespace nightjar::cuda {

struct CudaBackendOptions {
  DeviceProperties device;
  DataType dtype = DataType::f32;
  bool debug_sync = false;
  AutotuneCache cache;
  /// Algorithms that failed their self-test. They are never used.
  std::set<ConvAlgorithm> failed_algorithms;
  /// For tests: used wherever it is supported, without autotuning.
  std::optional<ConvAlgorithm> preferred_algorithm;
  /// The tensor-core tile shape to use when `preferred_algorithm` is set.
  GemmConfig tile_shape{.tile_m = 64, .tile_n = 64};
};

/// Every algorithm that supports a convolution has failed its self-test.
class NoAlgorithmError : public Error {
 public:
  using Error::Error;
};

std::unique_ptr<Backend> make_backend(const CudaBackendOptions& options);

}  // namespace nightjar::cuda
