#pragma once

#include <memory>
#include <vector>

#include "backend/cuda/runtime/cuda_context.hpp"

namespace nightjar::cuda {

/// Downloads device data through pinned memory on the context's stream, so that the host can wait for one copy without
/// waiting for later work. A staging buffer is reused once its PendingDownload has been destroyed.
class Downloader {
 public:
  explicit Downloader(CudaContext& context) : context_(context) {}

  /// Implements Backend::download_async().
  PendingDownload download_async(const void* device_data, std::size_t byte_count);

 private:
  struct StagingBuffer {
    std::size_t byte_count;
    Buffer pinned;
    UniqueHandle<cudaEvent_t> download_done;
  };

  std::shared_ptr<StagingBuffer> acquire_buffer(std::size_t byte_count);

  CudaContext& context_;
  std::vector<std::shared_ptr<StagingBuffer>> buffers_;
};

}  // namespace nightjar::cuda
