#include "train/worker.hpp"

#include <algorithm>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "backend/gpu.hpp"
#include "base/signals.hpp"
#include "distributed/worker_runtime.hpp"

namespace nightjar {
namespace {

/// Forwards callbacks on rank 0 only, so that the run has a single log. Blocking on terminal output does not count as a
/// hang. Write errors are ignored, because Ctrl-C closes a pipe to `tee` just when the checkpoint must be saved.
class RankZeroObserver final : public TrainObserver {
 public:
  RankZeroObserver(TrainObserver& observer, SupervisorClient& supervisor, int rank)
      : observer_(observer), supervisor_(supervisor), rank_(rank) {}

  void log_info(std::string_view message) override {
    call_on_rank_zero([&] { observer_.log_info(message); });
  }

  // Before training starts, all ranks produce the same warnings, so only rank 0 prints them.
  void log_warning(std::string_view message) override {
    call_on_rank_zero([&] { observer_.log_warning(message); });
    if (rank_ > 0 && supervisor_.has_training_started())
      observer_.log_warning(format_text("worker {}: {}", rank_, message));
  }

  void on_train_begin(const RunInfo& run_info) override {
    call_on_rank_zero([&] { observer_.on_train_begin(run_info); });
  }
  void on_sample_loaded(const std::function<Sample()>& read_sample) override {
    call_on_rank_zero([&] { observer_.on_sample_loaded(read_sample); });
  }
  void on_micro_batch_end(const Layer& head, const HeadLoss& loss, int batch_size) override {
    call_on_rank_zero([&] { observer_.on_micro_batch_end(head, loss, batch_size); });
  }
  void on_iteration_end(const TrainingProgress& progress) override {
    call_on_rank_zero([&] { observer_.on_iteration_end(progress); });
  }
  void on_worker_stats(std::span<const WorkerStats> worker_stats) override {
    call_on_rank_zero([&] { observer_.on_worker_stats(worker_stats); });
  }
  void on_evaluation_end(int iteration, const Metrics& metrics, double best_map) override {
    call_on_rank_zero([&] { observer_.on_evaluation_end(iteration, metrics, best_map); });
  }
  void wait_for_writes() override {
    call_on_rank_zero([&] { observer_.wait_for_writes(); });
  }

 private:
  template <class Callback>
  void call_on_rank_zero(const Callback& callback) {
    if (rank_ > 0) return;
    supervisor_.set_blocked(true);
    try {
      callback();
    } catch (const std::system_error&) {
      std::clearerr(stdout);
    }
    supervisor_.set_blocked(false);
  }

  TrainObserver& observer_;
  SupervisorClient& supervisor_;
  int rank_;
};

void apply_launch_config(const WorkerLaunchConfig& launch_config, const ClusterConfig& cluster, TrainOptions& options) {
  options.generated_seed = launch_config.generated_seed;
  options.is_restart = launch_config.is_restart;
  if (!launch_config.weights_path.empty()) options.weights_path = launch_config.weights_path;
  if (launch_config.is_checkpoint) options.clear = false;
  const int local_world_size = cluster.get_local_world_size();
  options.cache_bytes /= local_world_size;
  // A launcher may already have pinned each node on this host to its own cores.
  const int thread_count = get_host_thread_count(options.device);
  const bool cores_are_partitioned =
      std::cmp_less_equal(thread_count * cluster.local_node_count, std::thread::hardware_concurrency());
  options.device.thread_count =
      std::max(thread_count / (cores_are_partitioned ? cluster.workers_per_node : local_world_size), 1);
  if (!cluster.gpus.empty()) options.device.gpu_index = cluster.gpus[launch_config.local_index];
}

ProcessGroupOptions make_group_options(const WorkerLaunchConfig& launch_config, const ClusterConfig& cluster,
                                       const WorkerOptions& worker_options) {
  return {.rank = cluster.get_rank(launch_config.local_index),
          .world_size = cluster.get_world_size(),
          .local_world_size = cluster.get_local_world_size(),
          .rendezvous = {.host = cluster.rendezvous.host,
                         .port = launch_config.rendezvous_port,
                         .key_prefix = launch_config.key_prefix},
          .interface_name = cluster.interface_name,
          .timeout = worker_options.timeout,
          .use_nccl = worker_options.use_nccl && !launch_config.nccl_failed};
}

}  // namespace

void run_worker(const WorkerLaunchConfig& launch_config, const ClusterConfig& cluster,
                const WorkerOptions& worker_options, TrainOptions options, TrainObserver& observer) {
  const SignalDeferralGuard signal_deferral;
  unblock_stop_signals();
  set_gpu_group_defaults(cluster.interface_name);
  SupervisorClient supervisor(worker_options.timeout);
  // Declared outside the try block, so that the worker reports its error before its peers see the connections close.
  std::unique_ptr<ProcessGroup> group;
  try {
    apply_launch_config(launch_config, cluster, options);
    group = std::make_unique<ProcessGroup>(make_group_options(launch_config, cluster, worker_options), supervisor);
    RankZeroObserver rank_zero_observer(observer, supervisor, group->get_rank());
    const TrainingStatus status = train(options, *group, supervisor, rank_zero_observer);
    group->barrier();  // no worker exits successfully before rank 0 has saved
    if (status == TrainingStatus::stopped) supervisor.send_message(MessageType::training_stopped);
    observer.on_train_end();
    exit_worker(0);
  } catch (const PeerLost& error) {
    supervisor.exit_with_error(error.is_timeout() ? MessageType::peer_timeout : MessageType::peer_disconnected,
                               error.what());
  } catch (const FatalTrainingError& error) {
    observer.on_train_end();
    supervisor.exit_with_error(MessageType::fatal_error, error.what());
  } catch (const Error& error) {
    // An error before the first start of training is caused by invalid input, and would recur.
    supervisor.exit_with_error(supervisor.has_training_started() || launch_config.is_restart
                                   ? MessageType::retryable_error
                                   : MessageType::fatal_error,
                               error.what());
  } catch (const std::bad_alloc&) {
    supervisor.exit_with_error(MessageType::retryable_error, "out of memory");
  } catch (const std::exception& error) {
    supervisor.exit_with_error(MessageType::retryable_error, error.what());
  }
}

}  // namespace nightjar
