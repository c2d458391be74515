#pragma once

#include "distributed/cluster.hpp"
#include "distributed/protocol.hpp"
#include "train/trainer.hpp"

namespace nightjar {

struct WorkerOptions {
  std::chrono::seconds timeout{};
  bool use_nccl = true;
};

/// The main function of a worker process: it takes its portion of the host's cores and cache, connects to the other
/// workers, trains, reports the result to the supervisor, and exits. Ranks other than 0 use `observer` only for
/// warnings and on_train_end().
[[noreturn]] void run_worker(const WorkerLaunchConfig& launch_config, const ClusterConfig& cluster,
                             const WorkerOptions& worker_options, TrainOptions options, TrainObserver& observer);

}  // namespace nightjar
