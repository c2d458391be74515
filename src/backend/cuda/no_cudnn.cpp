#include "backend/cuda/cudnn_conv.hpp"

namespace nightjar::cuda {

std::unique_ptr<CudnnConv> create_cudnn_conv(CudaContext& /*context*/, std::size_t /*workspace_bytes*/) {
  return nullptr;
}
bool is_cudnn_installed() { return false; }
std::string describe_cudnn() { return "cuDNN: not built in"; }

}  // namespace nightjar::cuda
