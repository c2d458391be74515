#pragma once

#include <map>
#include <utility>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/cudnn_conv.hpp"

namespace nightjar::cuda {

struct ConvKernelConfig {
  ConvAlgorithm algorithm;
  GemmConfig gemm_config;  // only for ConvAlgorithm::tensor_cores

  [[nodiscard]] std::string get_name() const;
};

/// Selects the kernel for each convolution pass: a heuristic on the shape gives candidates, which are benchmarked once.
class ConvAutotuner {
 public:
  /// `scratch_bytes` limits the memory for split-K partial sums and for cuDNN's workspace.
  ConvAutotuner(CudaContext& context, const CudaBackendOptions& options, std::size_t scratch_bytes);

  /// The heuristic choice, without benchmarking. `compute_dtype` is the type in which operands are multiplied.
  ConvAlgorithm get_default_algorithm(const CudaConvProblem& problem, DataType compute_dtype);
  /// The fastest of `default_algorithm`'s configurations and, if `allow_cudnn`, cuDNN. Unless the result is cached for
  /// `problem` and `cache_tag`, `benchmark` is timed with each candidate, so it must be safe to call repeatedly. With
  /// `reference`, the candidate most similar to it is returned instead, if there is one of the same algorithm.
  ConvKernelConfig find_fastest(const CudaConvProblem& problem, ConvAlgorithm default_algorithm, bool allow_cudnn,
                                std::string_view cache_tag,
                                const std::function<void(const ConvKernelConfig&)>& benchmark,
                                const ConvKernelConfig* reference = nullptr);
  /// Calls find_fastest() with the current layer's first result as the reference, so that multi-scale training
  /// benchmarks only one input size.
  ConvKernelConfig find_training_config(const CudaConvProblem& problem, DataType compute_dtype,
                                        std::string_view cache_tag,
                                        const std::function<void(const ConvKernelConfig&)>& benchmark);

  /// The first call initializes cuDNN, which is slow, so avoid unnecessary calls.
  bool is_supported_by_cudnn(const CudaConvProblem& problem);
  /// Valid once is_supported_by_cudnn() has returned true.
  [[nodiscard]] CudnnConv& get_cudnn() const { return *cudnn_; }

 private:
  /// Returns infinity if cuDNN fails in `benchmark`. The cause may be temporary, so later results are not written to
  /// the cache file.
  float measure_milliseconds(const std::function<void()>& benchmark);

  CudaContext& context_;
  std::size_t scratch_bytes_;
  AutotuneCache cache_;
  std::set<ConvAlgorithm> failed_algorithms_;
  std::optional<ConvAlgorithm> preferred_algorithm_;
  GemmConfig tile_shape_;
  std::map<std::pair<int, ConvPass>, ConvKernelConfig> first_training_configs_;  // by layer index and pass
  bool cudnn_init_pending_;
  std::unique_ptr<CudnnConv> cudnn_;
};

}  // namespace nightjar::cuda
