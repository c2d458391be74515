#include "backend/cuda/runtime/uploader.hpp"

#include <algorithm>
#include <bit>

namespace nightjar::cuda {
namespace {

constexpr std::size_t min_buffer_bytes = 4096, max_buffer_count = 512;

}  // namespace

Uploader::StagingBuffer& Uploader::acquire_buffer(std::size_t bytes) {
  // Sizes are rounded up to four size classes per power of two, so that images of different sizes share staging
  // buffers.
  bytes = std::max(min_buffer_bytes, round_up(bytes, std::max<std::size_t>(std::bit_floor(bytes) / 4, 1)));
  const bool can_allocate = allocated_bytes_ + bytes <= budget_bytes_ && buffers_.size() < max_buffer_count;
  // Prefers an idle buffer, then a new one, then waiting for a busy one. If none has a suitable size, all are freed.
  for (const bool blocking : {false, true}) {
    // Round-robin from next_index_, which is the least recently acquired buffer.
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      const std::size_t index = (next_index_ + i) % buffers_.size();
      StagingBuffer& buffer = buffers_[index];
      if (buffer.bytes < bytes || buffer.bytes > 4 * bytes) continue;
      const cudaError_t status =
          blocking ? cudaEventSynchronize(buffer.consumer_done.get()) : cudaEventQuery(buffer.consumer_done.get());
      if (status == cudaErrorNotReady) continue;
      context_.check_status(status, "waiting for a staging buffer");
      next_index_ = index + 1;
      return buffer;
    }
    if (can_allocate) break;
  }
  if (!can_allocate) {
    buffers_.clear();
    allocated_bytes_ = 0;
  }
  buffers_.push_back({.bytes = bytes,
                      .pinned = context_.allocate_pinned(bytes),
                      .device = context_.allocate(bytes),
                      .upload_done = context_.create_event(cudaEventDisableTiming),
                      .consumer_done = context_.create_event(cudaEventDisableTiming)});
  allocated_bytes_ += bytes;
  return buffers_.back();
}

void Uploader::upload(std::span<const std::byte> host_data, const std::function<void(const std::byte*)>& consume) {
  StagingBuffer& buffer = acquire_buffer(host_data.size());
  std::ranges::copy(host_data, buffer.pinned.get());
  context_.check_status(cudaMemcpyAsync(buffer.device.get(), buffer.pinned.get(), host_data.size(),
                                        cudaMemcpyHostToDevice, stream_.get()),
                        "uploading");
  context_.check_status(cudaEventRecord(buffer.upload_done.get(), stream_.get()), "uploading");
  context_.check_status(cudaStreamWaitEvent(context_.stream, buffer.upload_done.get(), 0), "uploading");
  consume(buffer.device.get());
  context_.check_status(cudaEventRecord(buffer.consumer_done.get(), context_.stream), "uploading");
}

}  // namespace nightjar::cuda
