#pragma once

// The messages between a supervisor and its workers.

#include <cstdint>
#include <string>

#include "base/files.hpp"

namespace nightjar {

/// The parameters that a worker receives in addition to its supervisor's command line.
struct WorkerLaunchConfig {
  int local_index = 0;  // among the workers of this node
  int rendezvous_port = 0;
  std::string key_prefix;            // see RendezvousEndpoint
  std::uint64_t generated_seed = 0;  // the seed of a new run without -seed; the same in every attempt
  bool is_restart = false;           // whether an earlier attempt has started training
  /// If not empty, overrides the weights on the command line. If `is_checkpoint`, training resumes from them.
  Path weights_path;
  bool is_checkpoint = false;
  bool nccl_failed = false;  // in an earlier attempt

  [[nodiscard]] std::string serialize() const;
  static WorkerLaunchConfig deserialize(const std::string& text);
};

/// The first byte of a message from a worker. The remaining bytes are a path or an error message.
enum class MessageType : char {
  heartbeat = 'a',
  training_started = 's',
  checkpoint_saved = 'c',
  weights_moved = 'm',     // the initial weights file has a new path, which a restart must load
  training_stopped = 'p',  // before the last iteration
  // The worker exits after sending any of the following.
  fatal_error = 'H',
  retryable_error = 'F',
  nccl_error = 'N',
  peer_lost_in_nccl_setup = 'L',
  peer_disconnected = 'G',
  peer_timeout = 'S',
};

}  // namespace nightjar
