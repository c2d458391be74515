#include "distributed/cluster.hpp"

#include <cmath>
#include <cstdlib>

#include "base/error.hpp"
#include "base/portable.hpp"
#include "base/text.hpp"
#include "distributed/network_interface.hpp"

namespace nightjar {
namespace {

constexpr int default_port = 29700, max_port = 65535;

std::string get_env(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

int parse_bounded_integer(std::string_view label, std::string_view text, int max_value) {
  const double number = parse_number(text).value_or(-1);
  if (number < 0 || number > max_value || number != std::floor(number))
    throw Error("{} must be an integer from 0 to {}, not '{}'", label, max_value, text);
  return static_cast<int>(number);
}

int get_env_integer(const char* name, int default_value) {
  return get_env(name).empty() ? default_value : parse_bounded_integer(name, get_env(name), 1 << 30);
}

/// This node's configuration according to the launcher.
struct LauncherConfig {
  int node_count = 1, node_rank = 0, local_node_count = 1, local_rank = 0;
  RendezvousEndpoint rendezvous{.port = default_port};
  std::string node_count_source = "-machines";
};

LauncherConfig read_launcher_environment() {
  // torchrun's own store listens on MASTER_PORT, so the rendezvous uses the next port.
  if (!get_env("WORLD_SIZE").empty() && !get_env("RANK").empty())
    return {
        .node_count = get_env_integer("WORLD_SIZE", 1),
        .node_rank = get_env_integer("RANK", 0),
        .local_node_count = get_env_integer("LOCAL_WORLD_SIZE", 1),
        .local_rank = get_env_integer("LOCAL_RANK", 0),
        .rendezvous = {.host = get_env("MASTER_ADDR"), .port = get_env_integer("MASTER_PORT", default_port - 1) + 1},
        .node_count_source = "WORLD_SIZE"};
  // A batch script has the job variables too, but only srun sets the step variables. With --pty they describe an
  // interactive shell, which runs in only one task.
  const int task_count = get_env_integer("SLURM_STEP_NUM_TASKS", 1);
  if (task_count == 1 || !get_env("SLURM_PTY_PORT").empty()) return {};
  // The port depends on the job ID, so that jobs on the same host are unlikely to collide.
  return {.node_count = task_count,
          .node_rank = get_env_integer("SLURM_PROCID", 0),
          .local_node_count = ceil_div(task_count, std::max(get_env_integer("SLURM_STEP_NUM_NODES", 1), 1)),
          .local_rank = get_env_integer("SLURM_LOCALID", 0),
          .rendezvous = {.host = parse_first_slurm_host(get_env("SLURM_STEP_NODELIST")),
                         .port = default_port + get_env_integer("SLURM_JOB_ID", 0) % 1000},
          .node_count_source = "SLURM_STEP_NUM_TASKS"};
}

}  // namespace

std::string parse_first_slurm_host(const std::string& host_list) {
  std::string host;
  for (std::size_t position = 0; position < host_list.size() && host_list[position] != ','; ++position) {
    if (host_list[position] != '[') {
      host += host_list[position];
      continue;
    }
    host += host_list.substr(position + 1, host_list.find_first_of("-,]", position) - position - 1);
    position = std::min(host_list.find(']', position), host_list.size());
  }
  return host;
}

ClusterConfig resolve_cluster_config(const ClusterFlags& flags, const std::function<bool()>& should_use_gpu) {
  if (flags.worker_count > 0 && !flags.gpus.empty())
    throw Error("-workers is for the CPU, and -gpus starts a worker for each GPU; omit one of them");
  // -machines overrides the launcher. Several machines have no default rank: -1 fails the check below without -rank.
  const LauncherConfig launcher =
      flags.machine_count > 0
          ? LauncherConfig{.node_count = flags.machine_count, .node_rank = flags.machine_count > 1 ? -1 : 0}
          : read_launcher_environment();
  ClusterConfig cluster{.node_rank = flags.node_rank >= 0 ? flags.node_rank : launcher.node_rank,
                        .node_count = launcher.node_count,
                        .workers_per_node = std::max({flags.worker_count, static_cast<int>(flags.gpus.size()), 1}),
                        .gpus = flags.gpus,
                        .rendezvous = launcher.rendezvous,
                        .node_count_source = launcher.node_count_source};
  cluster.local_node_count = std::max(launcher.local_node_count, 1);
  if (cluster.node_rank < 0 || cluster.node_rank >= cluster.node_count)
    throw Error("with -machines {}, each machine needs a unique -rank from 0 to {}", cluster.node_count,
                cluster.node_count - 1);
  if (cluster.node_count == 1) {
    if (!flags.rendezvous.empty() && flags.machine_count < 0) throw Error("-rendezvous needs -machines and -rank");
    cluster.rendezvous = {.host = "127.0.0.1"};
    return cluster;
  }

  // A launcher that starts one node per GPU may make either all GPUs or only the assigned one visible to each.
  if (launcher.local_node_count > 1 && flags.gpus.empty() && should_use_gpu())
    cluster.gpus = {split(get_env("CUDA_VISIBLE_DEVICES"), ",").size() == 1 ? 0 : launcher.local_rank};
  if (!flags.rendezvous.empty()) {
    const std::size_t colon_position = flags.rendezvous.rfind(':');
    cluster.rendezvous.host = flags.rendezvous.substr(0, colon_position);
    if (colon_position != std::string::npos)
      cluster.rendezvous.port =
          parse_bounded_integer("the port of -rendezvous", flags.rendezvous.substr(colon_position + 1), max_port);
  }
  if (launcher.local_node_count == cluster.node_count && flags.interface_name.empty()) {
    cluster.rendezvous.host = "127.0.0.1";
    return cluster;
  }
  if (cluster.rendezvous.host.empty())
    throw Error("several machines need -rendezvous HOST[:PORT], the address of the one with rank 0");
  if (flags.interface_name.empty())
    throw Error(
        "several machines need -interface NAME, such as eth0. It must be on a trusted network, since workers accept "
        "any connection there");
  cluster.interface_name = flags.interface_name;
  // On the host of node 0, its own host name may resolve to a loopback address.
  if (const std::string address = get_interface_address(flags.interface_name); cluster.node_rank == 0)
    cluster.rendezvous.host = address;
  return cluster;
}

}  // namespace nightjar
