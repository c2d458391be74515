#pragma once

#include <algorithm>

#include "train/batch_sharding.hpp"
#include "train/checkpoint_manager.hpp"
#include "train/loss_history.hpp"
#include "train/model_averager.hpp"
#include "train/schedule.hpp"

namespace nightjar {

/// The end of the last step that was launched. On a GPU, that step may still be running.
struct TrainingPosition {
  int iteration = 0;
  std::uint64_t images_seen = 0;  // since iteration 0
};

/// One rank's inputs, model and position in a training run. The parts of the training loop share it.
struct TrainingRun {
  const TrainOptions& options;
  ProcessGroup& group;
  SupervisorClient& supervisor;
  TrainObserver& observer;
  LogCallback warn;

  // Constant after set_up_training().
  std::shared_ptr<Backend> backend;
  int thread_count = 1;
  DataFile data_file;
  Graph graph;
  std::unique_ptr<LrScheduler> lr_scheduler;
  std::unique_ptr<InputSizeSchedule> size_schedule;
  SaveIntervals save_intervals;
  TrainingDatasets datasets;
  int top_k = 1;  // for the evaluation of a classifier
  int max_batches = 0;
  int batch_size = 0;                  // images per iteration
  int global_batch_size = 0;           // images per step, over all ranks
  std::vector<Shard> shards;           // indexed by rank
  Shard shard;                         // of this rank
  bool resumed_with_replicas = false;  // whether the state file restored each rank's own replica

  // Updated by training.
  std::unique_ptr<TrainingNetwork> network;
  std::unique_ptr<Optimizer> optimizer;
  std::unique_ptr<ModelAverager> averager;  // null for a single rank
  TrainingState state;
  TrainingPosition progress;
  int end_iteration = 0;  // max_batches, unless -time_limit or -early_stop has lowered it
  LossHistory loss_history;

  // Null except on rank 0.
  std::unique_ptr<CheckpointManager> checkpoint_manager;
  std::unique_ptr<MetricsLog> metrics_log;

  [[nodiscard]] bool is_finished() const { return progress.iteration >= end_iteration; }
  /// Returns the current iteration of the cfg's schedule, which is compressed to finish at `end_iteration`.
  [[nodiscard]] int get_schedule_iteration() const {
    return static_cast<int>(Index{std::min(progress.iteration, end_iteration)} * max_batches / end_iteration);
  }
  [[nodiscard]] double get_epoch(int iteration) const {
    return static_cast<double>(iteration) * batch_size / datasets.training.size();
  }
  /// In synchronous mode, rounds use FP32 and are not overlapped, which is equivalent to one rank with the global
  /// batch.
  [[nodiscard]] bool is_synchronous() const { return options.sync_every == 1; }
};

}  // namespace nightjar
