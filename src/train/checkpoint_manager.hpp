#pragma once

#include <deque>
#include <future>

#include "distributed/supervisor_client.hpp"
#include "train/metrics_log.hpp"
#include "train/training_inputs.hpp"

namespace nightjar {

using SharedParameters = std::shared_ptr<const std::vector<float>>;

/// Saves and archives checkpoints on rank 0. A failed intermediate save is a warning and does not stop training.
///
/// Background threads write the files, one save at a time and in call order. The destructor waits for them.
class CheckpointManager {
 public:
  CheckpointManager(DataFile& data_file, const Graph& graph, TrainObserver& observer, SupervisorClient& supervisor)
      : store_(data_file, graph), observer_(observer), supervisor_(supervisor) {}

  [[nodiscard]] const CheckpointStore& get_store() const { return store_; }
  /// Archives the files that a run starting at `iteration` and `images_seen` would overwrite, and opens the CSV log.
  MetricsLog begin_run(const TrainOptions& options, int iteration, std::uint64_t images_seen);
  /// Copies `best` to the archive, for when this run may overwrite it although their mAP values are not comparable.
  void archive_best();
  /// Recreates the backup directory, with a warning, if it has been deleted.
  void restore_directory();

  /// These return at once, unless `required`: then they wait for the save, and a failure throws FatalTrainingError.
  /// Each pending save holds its arguments in memory. `save_last_async` computes state.training.weights_digest.
  void save_weights_async(std::string_view tag, SharedParameters parameters, std::uint64_t images_seen,
                          bool required = false);
  void save_last_async(SharedParameters parameters, CheckpointState state, bool required);
  /// Waits for the save, and returns whether it succeeded.
  bool save_weights(std::string_view tag, std::span<const float> parameters, std::uint64_t images_seen);

  /// Logs the results of the saves that have finished. Does not block.
  void report_finished_saves();
  /// Waits for all pending saves, and logs their results.
  void wait_for_saves();

 private:
  struct PendingSave {
    Path path;
    std::shared_future<void> result;  // holds the exception of a failed save
    bool required = false;
  };

  void start_save(const Path& path, bool required, std::move_only_function<void()> write_files);
  /// Waits for the oldest pending save, logs its result, and returns whether it succeeded.
  bool finish_oldest_save();

  CheckpointStore store_;
  TrainObserver& observer_;
  SupervisorClient& supervisor_;
  std::deque<PendingSave> pending_saves_;  // declared last, because the saves use the other members
};

}  // namespace nightjar
