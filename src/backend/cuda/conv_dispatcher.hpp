#pragma once

#include "backend/cuda/autotune/conv_autotuner.hpp"
#include "backend/cuda/packed_weight_cache.hpp"

namespace nightjar::cuda {

/// Runs each convolution pass with the autotuner's algorithm, and packs the weights for that algorithm.
class ConvDispatcher {
 public:
  ConvDispatcher(CudaContext& context, const CudaBackendOptions& options);

  /// Space for the packed weights, followed by scratch memory for split-K partial sums or cuDNN.
  [[nodiscard]] std::size_t get_workspace_bytes(const ConvGeometry& geometry, int channel_count,
                                                int filter_count) const;
  /// Implements Backend::repack_weights().
  void repack_weights(std::span<const TrainableConv> convs);
  /// The size of the packed weight cache plus the side stream's workspace.
  [[nodiscard]] std::size_t get_training_bytes(std::span<const TrainableConv> convs) const;

  std::unique_ptr<InferenceConv> create_inference_conv(const CudaConvProblem& problem,
                                                       const FoldedConvParams& host_params, Epilogue activations);
  /// `compute_bn_stats` requests the output's channel sums in the context's ReductionWorkspace. Returns whether they
  /// were computed.
  bool forward(const CudaConvProblem& problem, const float* weights, bool compute_bn_stats);
  void dgrad(const CudaConvProblem& problem, const float* weights, WriteMode write_mode);
  void wgrad(const CudaConvProblem& problem, float* grad_weight);

 private:
  class CudaInferenceConv;

  struct WorkspacePartition {
    std::byte* weights;
    std::byte* scratch;
  };

  [[nodiscard]] std::size_t get_max_workspace_bytes(std::span<const TrainableConv> convs) const;
  WorkspacePartition partition_workspace(const CudaConvProblem& problem);
  /// Returns the cached packed weights if there are any, and otherwise packs `weights` into the workspace.
  PackedWeights get_packed_weights(const CudaConvProblem& problem, ConvAlgorithm algorithm, const float* weights);
  /// Runs forward or dgrad. In dgrad, `epilogue.residual` must be empty or grad_input itself. Returns whether the
  /// channel sums that `compute_bn_stats` requests were computed.
  bool run(const CudaConvProblem& problem, const ConvKernelConfig& kernel_config, const PackedWeights& weights,
           const ConvEpilogue& epilogue, bool compute_bn_stats = false);

  CudaContext& context_;
  DataType dtype_;
  std::size_t scratch_bytes_;
  ConvAutotuner autotuner_;
  PackedWeightCache weight_cache_;
};

}  // namespace nightjar::cuda
