#include "backend/cuda/runtime/downloader.hpp"

#include <algorithm>

namespace nightjar::cuda {

std::shared_ptr<Downloader::StagingBuffer> Downloader::acquire_buffer(std::size_t byte_count) {
  for (const std::shared_ptr<StagingBuffer>& buffer : buffers_)
    if (buffer.use_count() == 1 && buffer->byte_count == byte_count) return buffer;
  return buffers_.emplace_back(std::make_shared<StagingBuffer>(byte_count, context_.allocate_pinned(byte_count),
                                                               context_.create_event(cudaEventDisableTiming)));
}

PendingDownload Downloader::download_async(const void* device_data, std::size_t byte_count) {
  context_.make_current();
  const std::shared_ptr<StagingBuffer> buffer = acquire_buffer(byte_count);
  context_.check_status(
      cudaMemcpyAsync(buffer->pinned.get(), device_data, byte_count, cudaMemcpyDeviceToHost, context_.stream),
      "downloading");
  context_.check_status(cudaEventRecord(buffer->download_done.get(), context_.stream), "downloading");
  return [this, buffer](std::span<std::byte> host_data) {
    context_.make_current().check_status(cudaEventSynchronize(buffer->download_done.get()), "downloading");
    std::copy_n(buffer->pinned.get(), buffer->byte_count, host_data.data());
  };
}

}  // namespace nightjar::cuda
