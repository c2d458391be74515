#include "distributed/supervisor.hpp"

#include <algorithm>
#include <deque>
#include <random>
#include <thread>
#include <utility>

#include "base/plural.hpp"
#include "base/signals.hpp"
#include "distributed/protocol.hpp"
#include "distributed/worker_process.hpp"

namespace nightjar {
namespace {

/// The duration of one tick. Timeouts count ticks, not wall-clock time, so a suspended run is not reported as hung.
constexpr std::chrono::milliseconds poll_interval{20};
/// After a worker reports a lost peer, the supervisor waits this many ticks for the peer's own error or exit status.
constexpr int peer_loss_grace_ticks = 100;

struct Worker {
  WorkerProcess process;
  std::string name;
  int ticks_since_message = 0;
  MessageType error_type = MessageType::heartbeat;  // stays `heartbeat` until the worker reports an error
  std::string error_message;

  Worker(std::span<const std::string> args, const WorkerLaunchConfig& launch_config, std::string_view stdin_data,
         std::string worker_name)
      : process(args, launch_config.serialize(), stdin_data), name(std::move(worker_name)) {}

  [[nodiscard]] bool has_lost_peer() const {
    return error_type == MessageType::peer_disconnected || error_type == MessageType::peer_timeout ||
           error_type == MessageType::peer_lost_in_nccl_setup;
  }
};

struct AttemptFailure {
  std::string cause;
  bool is_fatal = false;
  bool is_nccl_error = false;
};

AttemptFailure describe_nccl_failure(const Worker& worker) {
  return {.cause = format_text("NCCL failed in {}: {}", worker.name, worker.error_message), .is_nccl_error = true};
}

class Supervisor {
 public:
  Supervisor(std::span<const std::string> args, const ClusterConfig& cluster, const SupervisorOptions& options)
      : args_(args), cluster_(cluster), options_(options) {
    std::random_device random_device;
    launch_config_.generated_seed = random_device() % 1'000'000;
    // Separate nodes cannot agree on a random ID, so they derive the ID from the cluster size.
    run_id_ = cluster.node_count == 1 ? format_text("{:x}{:x}", random_device(), random_device())
                                      : format_text("{}x{}", cluster.node_count, cluster.workers_per_node);
    if (cluster.get_world_size() > 1 && cluster.node_rank == 0)
      server_ = start_rendezvous_server(cluster.rendezvous.host, cluster.rendezvous.port);
    launch_config_.rendezvous_port = server_ ? server_->get_port() : cluster.rendezvous.port;
  }

  SupervisorResult run() {
    if (cluster_.node_count > 1)
      options_.log_info(format_text("This is node {} of {}, from {}. Waiting up to {} for the others at {}:{}",
                                    cluster_.node_rank, cluster_.node_count, cluster_.node_count_source,
                                    options_.timeout, cluster_.rendezvous.host, launch_config_.rendezvous_port));
    for (int attempt_index = 0;; ++attempt_index) {
      launch_config_.key_prefix = format_text("{}-{}", run_id_, attempt_index);
      const std::optional<AttemptFailure> failure = run_attempt();
      if (!failure)
        return {.is_finished = !stopped_early_,
                .stop_signal = get_stop_signal(),
                .checkpoint_path = launch_config_.is_checkpoint ? launch_config_.weights_path : Path()};
      if (failure->is_fatal) throw Error("{}", failure->cause);
      const std::string resume_source =
          launch_config_.is_checkpoint ? launch_config_.weights_path.string() : "the start";
      if (get_stop_signal() != 0)
        throw Error("{}, before a checkpoint could be saved. Training can resume from {}", failure->cause,
                    resume_source);
      if (failure->is_nccl_error && !std::exchange(launch_config_.nccl_failed, true)) {
        options_.warn(
            format_text("{}. Restarting{} with Gloo, which is slower. NCCL_DEBUG=WARN shows more, a container needs "
                        "--shm-size=1g, and -no_nccl skips NCCL",
                        failure->cause, cluster_.node_rank == 0 ? " from " + resume_source : ""));
        continue;
      }
      if (++failure_count_ > options_.max_restarts)
        throw Error("{}. Giving up after {} without a new checkpoint", failure->cause,
                    format_count(options_.max_restarts, "restart"));
      options_.warn(format_text("{}. Restarting{} ({} of {})", failure->cause,
                                cluster_.node_rank == 0 ? " from " + resume_source : "", failure_count_,
                                options_.max_restarts));
    }
  }

 private:
  std::optional<AttemptFailure> run_attempt() {
    std::deque<Worker> workers;
    for (launch_config_.local_index = 0; launch_config_.local_index < cluster_.workers_per_node;
         ++launch_config_.local_index)
      workers.emplace_back(
          args_, launch_config_, options_.worker_stdin,
          format_text(
              "worker {}{}", cluster_.get_rank(launch_config_.local_index),
              cluster_.gpus.empty() ? "" : format_text(" on GPU {}", cluster_.gpus[launch_config_.local_index])));
    std::optional<AttemptFailure> failure;
    for (int ticks_since_peer_loss = 0; !failure; std::this_thread::sleep_for(poll_interval)) {
      // Both are sampled before the pipes are read, so every message that preceded a signal or an exit is processed.
      const bool stop_requested = get_stop_signal() != 0;
      const auto exited_count = std::ranges::count_if(
          workers, [](Worker& worker) { return worker.process.poll_exit_description().has_value(); });
      for (Worker& worker : workers) process_messages(worker);
      // `is_restart` is set when training starts. Before that, there is nothing to save.
      if (was_interrupted_twice() || (stop_requested && !launch_config_.is_restart)) {
        stopped_early_ = true;
        break;
      }
      if (stop_requested && !std::exchange(stop_forwarded_, true)) {
        options_.log_info("Stopping after saving a checkpoint. Press Ctrl-C again to stop immediately");
        for (const Worker& worker : workers) worker.process.request_stop();
      }
      failure = find_local_failure(workers);
      if (failure) break;
      const bool any_lost_peer = std::ranges::any_of(workers, &Worker::has_lost_peer);
      if (any_lost_peer &&
          (exited_count == cluster_.workers_per_node || ++ticks_since_peer_loss > peer_loss_grace_ticks))
        failure = diagnose_peer_loss(workers);
      if (!any_lost_peer && exited_count == cluster_.workers_per_node) break;
    }
    for (Worker& worker : workers) worker.process.terminate();
    for (Worker& worker : workers) process_messages(worker);  // a checkpoint message may still be in the pipe
    return failure;
  }

  void process_messages(Worker& worker) {
    ++worker.ticks_since_message;
    for (const std::string& message : worker.process.read_messages()) {
      worker.ticks_since_message = 0;
      switch (const auto message_type = static_cast<MessageType>(message[0])) {
        case MessageType::heartbeat: break;
        case MessageType::training_started: launch_config_.is_restart = true; break;
        case MessageType::training_stopped: stopped_early_ = true; break;
        case MessageType::checkpoint_saved: failure_count_ = 0; [[fallthrough]];
        case MessageType::weights_moved:
          if (message.size() > 1) launch_config_.weights_path = message.substr(1);
          launch_config_.is_checkpoint =
              message_type == MessageType::checkpoint_saved && !launch_config_.weights_path.empty();
          break;
        default: worker.error_type = message_type; worker.error_message = message.substr(1);
      }
    }
  }

  /// Returns the first failure of a worker on this node that was not caused by a lost peer.
  std::optional<AttemptFailure> find_local_failure(std::deque<Worker>& workers) {
    for (Worker& worker : workers) {
      const std::optional<std::string>& exit_description = worker.process.poll_exit_description();
      if (exit_description) process_messages(worker);
      if (worker.error_type == MessageType::fatal_error)
        return AttemptFailure{.cause = worker.error_message, .is_fatal = true};
      if (worker.error_type == MessageType::retryable_error)
        return AttemptFailure{.cause = format_text("{} failed: {}", worker.name, worker.error_message)};
      if (worker.error_type == MessageType::nccl_error) return describe_nccl_failure(worker);
      if (exit_description && !exit_description->empty() && !worker.has_lost_peer())
        return AttemptFailure{.cause = format_text("{} {}", worker.name, *exit_description)};
      if (!exit_description && worker.ticks_since_message * poll_interval > options_.timeout / 2.)
        return AttemptFailure{.cause =
                                  format_text("{} is hung: no heartbeat for {}", worker.name, options_.timeout / 2.)};
    }
    return std::nullopt;
  }

  /// Called if workers have lost a peer and find_local_failure() found no cause. A node that closes its connections is
  /// restarting too, so that is retryable once training has started. A node that times out is assumed to be down, which
  /// is fatal.
  [[nodiscard]] AttemptFailure diagnose_peer_loss(const std::deque<Worker>& workers) const {
    // A rank on another node exits if its NCCL fails, so this node must restart without NCCL too.
    if (const auto worker = std::ranges::find(workers, MessageType::peer_lost_in_nccl_setup, &Worker::error_type);
        worker != workers.end())
      return describe_nccl_failure(*worker);
    const auto timed_out_worker = std::ranges::find(workers, MessageType::peer_timeout, &Worker::error_type);
    const Worker& reporting_worker =
        timed_out_worker != workers.end() ? *timed_out_worker : *std::ranges::find_if(workers, &Worker::has_lost_peer);
    const std::string cause = format_text("{}: {}", reporting_worker.name, reporting_worker.error_message);
    if (cluster_.node_count == 1) return {.cause = cause};
    const bool is_fatal = timed_out_worker != workers.end() || !launch_config_.is_restart;
    return {.cause = cause + (is_fatal ? "; check the other machines' logs and the network" : ""),
            .is_fatal = is_fatal};
  }

  std::span<const std::string> args_;
  const ClusterConfig& cluster_;
  const SupervisorOptions& options_;
  std::string run_id_;
  std::unique_ptr<RendezvousServer> server_;
  WorkerLaunchConfig launch_config_;
  int failure_count_ = 0;
  bool stop_forwarded_ = false, stopped_early_ = false;
};

}  // namespace

SupervisorResult supervise_workers(std::span<const std::string> args, const ClusterConfig& cluster,
                                   const SupervisorOptions& options) {
  const SignalDeferralGuard signal_deferral;
  return Supervisor(args, cluster, options).run();
}

}  // namespace nightjar
