// ProcessGroup's asynchronous all-reduce, and the selection of its transport.

#include <set>

#include "distributed/background_thread.hpp"
#include "distributed/connections.hpp"
#include "distributed/process_group.hpp"
#include "distributed/supervisor_client.hpp"

namespace nightjar {

void ProcessGroup::init_all_reduce(std::shared_ptr<Backend> backend, std::size_t capacity, bool is_float) {
  backend_ = std::move(backend);
  is_float_ = is_float;
  input_ = {*backend_, get_byte_count(capacity)};
  output_ = {*backend_, get_byte_count(capacity)};
  communication_thread_ = std::make_unique<BackgroundThread>();
  if (can_use_nccl()) init_nccl(capacity);
}

ProcessGroup::Work ProcessGroup::all_reduce_async(std::size_t element_count, std::string message) {
  TransferArray host_values{.is_float = is_float_};
  if (device_transport_) {
    device_transport_->record_dependency();
  } else {
    const std::span<std::byte> host_buffer = get_host_buffer(element_count);
    input_.read(host_buffer);
    host_values.data = host_buffer.data();
  }
  std::packaged_task<std::vector<std::string>()> task([this, host_values, element_count,
                                                       local_message = std::move(message)] {
    // The all-gather is also a barrier, so the NCCL timeout excludes the wait for a slow rank.
    std::vector<std::string> messages = host_transport_->all_gather(local_message);
    if (device_transport_) {
      call_nccl([&] { device_transport_->all_reduce(get_all_reduce_input(), get_all_reduce_output(), element_count); });
    } else {
      host_transport_->all_reduce(host_values, element_count);
    }
    return messages;
  });
  std::future<std::vector<std::string>> result = task.get_future();
  communication_thread_->submit(std::move(task));
  return {*this, element_count, std::move(result)};
}

ProcessGroup::Work::~Work() {
  if (messages_.valid()) messages_.wait();
}

std::vector<std::string> ProcessGroup::Work::wait() {
  std::vector<std::string> messages;
  group_.wait_for_peers([&] { messages = messages_.get(); });
  // Gloo has summed a GPU's values in the staging buffer, so upload the result.
  if (!group_.device_transport_ && !group_.backend_->is_host())
    group_.output_.write(group_.get_host_buffer(element_count_));
  return messages;
}

void ProcessGroup::report_corrupt_all_reduce(std::string_view cause) const {
  if (device_transport_) supervisor_.restart_without_nccl(cause);
  throw Error("{}", cause);
}

std::size_t ProcessGroup::get_byte_count(std::size_t element_count) const {
  return element_count * TransferArray{.is_float = is_float_}.get_element_bytes();
}

TransferArray ProcessGroup::make_view(const DeviceArray<std::byte>& buffer, std::size_t offset) const {
  return {.data = buffer.data() + get_byte_count(offset), .is_float = is_float_};
}

std::span<std::byte> ProcessGroup::get_host_buffer(std::size_t element_count) {
  if (backend_->is_host()) return {output_.data(), get_byte_count(element_count)};
  staging_buffer_.resize(output_.size());
  return std::span(staging_buffer_).first(get_byte_count(element_count));
}

bool ProcessGroup::can_use_nccl() {
  const bool is_available = options_.use_nccl && backend_->can_join_group();
  const std::set<std::string> uuids(std::from_range, all_gather(is_available ? backend_->get_device_uuid() : ""));
  return !uuids.contains("") && std::ssize(uuids) == get_world_size();
}

// NCCL allocates its device memory in the first all-reduce, so the test uses the full capacity.
void ProcessGroup::init_nccl(std::size_t capacity) {
  try {
    call_nccl([&] {
      device_transport_ = backend_->join_group(
          {.rank = get_rank(), .world_size = get_world_size(), .broadcast = [&](std::span<std::byte> bytes) {
             host_transport_->broadcast(bytes, 0);
           }});
    });
    test_all_reduce(static_cast<Index>(capacity));
    barrier();
  } catch (const PeerLost& error) {
    // The supervisor restarts without NCCL in this case too, but prefers the peer's own error message.
    supervisor_.exit_with_error(MessageType::peer_lost_in_nccl_setup, error.what());
  } catch (const Error& error) {
    supervisor_.restart_without_nccl(error.what());
  }
}

// Only two ranks contribute to each element, so every sum is an integer that BF16 represents exactly.
void ProcessGroup::test_all_reduce(Index element_count) {
  constexpr Index period = 127;
  std::vector<std::byte> bytes(input_.size());
  const TransferArray values{.data = bytes.data(), .is_float = is_float_};
  for (Index i = 0; i < element_count; ++i) {
    const Index role_index = (i + get_rank()) % get_world_size();
    values.set(i, static_cast<float>(role_index == 0 ? i % period : role_index == 1 ? 1 : 0));
  }
  input_.write(bytes);
  all_reduce_async(element_count).wait();
  output_.read(bytes);
  for (Index i = 0; i < element_count; ++i)
    if (const auto expected = static_cast<float>(i % period + 1); values.get(i) != expected)
      throw Error("a test all-reduce gave {} instead of {} at index {}", values.get(i), expected, i);
}

void ProcessGroup::call_nccl(const std::function<void()>& nccl_call) const {
  supervisor_.set_nccl_call_active(true);
  try {
    nccl_call();
  } catch (const DeviceGroupError& error) {
    supervisor_.restart_without_nccl(error.what());
  }
  supervisor_.set_nccl_call_active(false);
}

}  // namespace nightjar
