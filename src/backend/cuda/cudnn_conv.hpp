#pragma once

#include <memory>
#include <string>

#include "backend/cuda/conv_problem.hpp"
#include "backend/cuda/runtime/cuda_context.hpp"

namespace nightjar::cuda {

/// A cuDNN call failed. The cause may be temporary, such as other processes using all GPU memory.
class CudnnError : public Error {
 public:
  using Error::Error;
};

/// cuDNN's convolutions. The weights must be in PackedLayout::channels_last, with the dtype of the tensors.
class CudnnConv {
 public:
  virtual ~CudnnConv() = default;

  /// Whether cuDNN has a deterministic algorithm for `problem` that needs at most `workspace_bytes` of workspace.
  virtual bool supports(const CudaConvProblem& problem) = 0;
  /// Writes `problem.output` in forward, `problem.input` in dgrad, and `weights` in wgrad.
  virtual void run(const CudaConvProblem& problem, void* weights, WriteMode write_mode, void* workspace) = 0;
};

/// Returns null unless is_cudnn_installed(). Throws CudnnError.
std::unique_ptr<CudnnConv> create_cudnn_conv(CudaContext& context, std::size_t workspace_bytes);

/// False if cuDNN was not built in, is missing or incomplete, or DARKNET_CUDNN is 0.
bool is_cudnn_installed();
/// The installed version, or the reason why cuDNN is unavailable.
std::string describe_cudnn();

}  // namespace nightjar::cuda
