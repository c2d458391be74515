#include "backend/cuda/runtime/nccl_group.hpp"

namespace nightjar::cuda {

bool is_nccl_installed() { return false; }
void set_nccl_defaults(const std::string& /*interface*/) {}
std::unique_ptr<DeviceGroup> join_nccl_group(CudaContext& /*context*/, const GroupRequest& /*request*/) {
  return nullptr;
}

}  // namespace nightjar::cuda
