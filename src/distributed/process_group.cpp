#include "distributed/process_group.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "distributed/background_thread.hpp"
#include "distributed/connections.hpp"
#include "distributed/supervisor_client.hpp"

namespace nightjar {

ProcessGroup::ProcessGroup(ProcessGroupOptions options, SupervisorClient& supervisor)
    : options_(std::move(options)),
      supervisor_(supervisor),
      host_transport_(options_.world_size > 1 ? connect_workers(options_) : nullptr) {}

ProcessGroup::~ProcessGroup() = default;

void ProcessGroup::wait_for_peers(const std::function<void()>& operation) {
  if (!host_transport_) return;
  const Stopwatch stopwatch;
  supervisor_.set_blocked(true);
  operation();
  supervisor_.set_blocked(false);
  wait_seconds_ += stopwatch.get_elapsed_seconds();
}

std::vector<std::string> ProcessGroup::all_gather(std::string_view local_value) {
  std::vector<std::string> values{std::string(local_value)};
  wait_for_peers([&] { values = host_transport_->all_gather(local_value); });
  return values;
}

void ProcessGroup::broadcast(std::vector<float>& values, int root_rank) {
  values.resize(all_gather_values(values.size())[root_rank]);
  if (!values.empty())
    wait_for_peers([&] { host_transport_->broadcast(std::as_writable_bytes(std::span(values)), root_rank); });
}

int ProcessGroup::count_ranks_on_device(const Backend& backend) {
  const auto rank_count = std::ranges::count(all_gather(backend.get_device_uuid()), backend.get_device_uuid());
  return backend.is_host() ? options_.local_world_size : static_cast<int>(rank_count);
}

}  // namespace nightjar
