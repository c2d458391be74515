#pragma once

#include <span>
#include <vector>

#include "backend/cuda/runtime/cuda_context.hpp"

namespace nightjar::cuda {

/// Uploads host data through pinned memory on a dedicated stream, so that the host does not block and the copy overlaps
/// computation. A staging buffer is reused once the device has finished reading it.
class Uploader {
 public:
  /// At most `budget_bytes` are in flight, unless a single upload is larger.
  Uploader(CudaContext& context, std::size_t budget_bytes)
      : context_(context), budget_bytes_(budget_bytes), stream_(context.create_stream()) {}

  /// Calls `consume` with the device address of the data. Work that it enqueues on the context's stream runs after the
  /// copy.
  void upload(std::span<const std::byte> host_data, const std::function<void(const std::byte*)>& consume);

 private:
  struct StagingBuffer {
    std::size_t bytes;
    Buffer pinned, device;
    UniqueHandle<cudaEvent_t> upload_done, consumer_done;
  };

  StagingBuffer& acquire_buffer(std::size_t bytes);

  CudaContext& context_;
  std::size_t budget_bytes_, allocated_bytes_ = 0, next_index_ = 0;
  UniqueHandle<cudaStream_t> stream_;
  std::vector<StagingBuffer> buffers_;
};

}  // namespace nightjar::cuda
