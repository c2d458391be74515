#pragma once

#include <functional>
#include <string>
#include <vector>

#include "distributed/rendezvous.hpp"

namespace nightjar {

/// The command-line flags for distributed training. -1 or an empty value means that the flag was not given.
struct ClusterFlags {
  std::vector<int> gpus;
  int worker_count = -1, machine_count = -1, node_rank = -1;
  std::string rendezvous, interface_name;
};

/// This node's position in the cluster. A node is one `detector train` command: a supervisor and its workers. A
/// launcher such as torchrun or srun may start several nodes on one host.
struct ClusterConfig {
  int node_rank = 0, node_count = 1;
  int workers_per_node = 1;
  int local_node_count = 1;  // nodes on this host
  std::vector<int> gpus;     // one GPU index for each worker of this node, or empty
  RendezvousEndpoint rendezvous;
  std::string interface_name = "lo";
  std::string node_count_source;  // the flag or environment variable that set `node_count`

  [[nodiscard]] int get_world_size() const { return node_count * workers_per_node; }
  /// Returns the number of workers on this host.
  [[nodiscard]] int get_local_world_size() const { return local_node_count * workers_per_node; }
  /// Returns the global rank of this node's worker `local_index`.
  [[nodiscard]] int get_rank(int local_index) const { return node_rank * workers_per_node + local_index; }
};

/// Combines `flags` with the environment variables of torchrun or Slurm. `should_use_gpu` is called only if a GPU has
/// to be assigned automatically.
ClusterConfig resolve_cluster_config(const ClusterFlags& flags, const std::function<bool()>& should_use_gpu);

/// Returns the first host name in a Slurm host list such as "gpu[03-05,09],other".
std::string parse_first_slurm_host(const std::string& host_list);

}  // namespace nightjar
