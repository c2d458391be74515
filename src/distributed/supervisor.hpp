#pragma once

#include <span>

#include "base/error.hpp"
#include "base/files.hpp"
#include "distributed/cluster.hpp"

namespace nightjar {

struct SupervisorOptions {
  std::chrono::seconds timeout{};
  int max_restarts = 0;  // consecutive restarts without a new checkpoint
  LogCallback log_info, warn;
  std::string worker_stdin;  // the standard input of every worker, in every attempt
};

/// The result of a run that did not fail.
struct SupervisorResult {
  bool is_finished = false;
  /// For a run that stopped early: the signal number (0 if another node received the signal) and the latest checkpoint,
  /// if any.
  int stop_signal = 0;
  Path checkpoint_path;
};

/// Starts this node's workers, each running this executable with `args`, and restarts all of them if one fails.
SupervisorResult supervise_workers(std::span<const std::string> args, const ClusterConfig& cluster,
                                   const SupervisorOptions& options);

}  // namespace nightjar
