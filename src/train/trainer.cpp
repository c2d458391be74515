#include "train/trainer.hpp"

#include <algorithm>

#include "base/plural.hpp"
#include "base/stopwatch.hpp"
#include "train/checkpoint_schedule.hpp"
#include "train/divergence.hpp"
#include "train/status_exchange.hpp"
#include "train/step_runner.hpp"
#include "train/training_setup.hpp"
#include "train/validator.hpp"

namespace nightjar {
namespace {

/// A moving average of the wall-clock time between steps, which includes averaging, saving and evaluation.
class StepTimer {
 public:
  /// Call this once per step. Returns the updated average, in seconds.
  double record_step() {
    constexpr int window_size = 200;
    average_seconds_ +=
        (std::exchange(stopwatch_, {}).get_elapsed_seconds() - average_seconds_) / std::min(++step_count_, window_size);
    return average_seconds_;
  }

 private:
  Stopwatch stopwatch_;
  double average_seconds_ = 0;
  int step_count_ = 0;
};

/// The training loop of one rank. The decision to run a collective must depend only on state that is identical on all
/// ranks.
class Trainer {
 public:
  explicit Trainer(TrainingRun run) : run_(std::move(run)), validator_(run_), status_(run_) {}

  TrainingStatus train() {
    try {
      return run_steps();
    } catch (...) {
      wait_for_writes();
      throw;
    }
  }

 private:
  TrainingStatus run_steps() {
    if (run_.options.evaluate_map) validator_.reevaluate_best_checkpoint();
    if (run_.is_finished()) return TrainingStatus::finished;
    report_training_start(run_);
    validator_.schedule_first_evaluation();
    StepRunner step_runner(run_);
    // The replicas were saved between two rounds, so start the round that an uninterrupted run would have in flight.
    if (run_.resumed_with_replicas) start_round();
    status_.reset_stats();
    while (!run_.is_finished()) {
      record_step(step_runner.launch_step());
      if (run_.backend->is_host()) record_step(step_runner.finish_step());
      if (synchronize_after_step(step_runner)) break;
    }
    wait_for_writes();
    if (!run_.is_finished()) return TrainingStatus::stopped;
    run_.group.barrier();  // no rank exits before rank 0 has saved
    validator_.check_final_evaluation();
    return TrainingStatus::finished;
  }

  void wait_for_saves() {
    if (run_.checkpoint_manager) run_.checkpoint_manager->wait_for_saves();
  }

  void wait_for_writes() {
    wait_for_saves();
    run_.observer.wait_for_writes();
  }

  void record_step(const std::optional<StepResult>& step) {
    if (!step) return;
    run_.state.average_loss = step->is_first_step ? step->loss : .9F * run_.state.average_loss + .1F * step->loss;
    status_.record_step(*step);
    if (!status_.has_diverged_locally()) publish_progress(*step);
  }

  void publish_progress(const StepResult& step) {
    const auto [iteration, images_seen] = step.position;
    run_.loss_history.add(iteration, run_.state.average_loss, run_.max_batches);
    if (run_.checkpoint_manager) {
      run_.checkpoint_manager->report_finished_saves();
      run_.checkpoint_manager->restore_directory();
    }
    run_.observer.on_iteration_end(
        {.iteration = iteration,
         .end_iteration = run_.end_iteration,
         .epoch = run_.get_epoch(iteration),
         .loss = step.loss,
         .average_loss = run_.state.average_loss,
         .learning_rate = step.learning_rate,
         .step_seconds = step.total_seconds,
         .remaining_seconds =
             step_timer_.record_step() * std::max(run_.end_iteration - iteration, 0) / run_.options.batch_scale,
         .images_seen = images_seen});
  }

  void exchange_status() { status_.process_reports(run_.group.all_gather(status_.take_report())); }

  void start_round() {
    run_.averager->start_round(run_.state.step_count, status_.take_report());
    if (run_.is_synchronous()) status_.process_reports(run_.averager->finish_round());
  }

  /// Runs the model averaging, checkpointing and evaluation due after a step. Returns whether to stop early.
  bool synchronize_after_step(StepRunner& step_runner) {
    const bool is_checkpoint_due = is_save_due(run_) || validator_.is_evaluation_due();
    ReplicaStates replicas;
    if (run_.averager) {
      // A collective can fail or report divergence, after which the supervisor kills all workers.
      wait_for_saves();
      status_.process_reports(run_.averager->finish_round());
      if (!is_checkpoint_due && !status_.is_stop_requested()) {
        start_round();
        return false;
      }
      // An uninterrupted run would not synchronize here, so an exact resume needs every replica. Only the CPU backend
      // guarantees an exact resume, so only there is the larger state file worthwhile.
      if (!is_checkpoint_due && run_.backend->is_host()) replicas = run_.averager->gather_replicas();
    }
    exchange_status();
    if (!is_checkpoint_due && !status_.is_stop_requested()) return false;
    // A checkpoint needs the result of the last step, and every rank must know whether that step diverged.
    record_step(step_runner.finish_step());
    exchange_status();
    const bool is_stopping = status_.is_stop_requested() && !run_.is_finished();
    if (run_.averager) run_.averager->synchronize_replicas();
    write_checkpoint(is_stopping, std::move(replicas));
    return is_stopping;
  }

  void write_checkpoint(bool is_stopping, ReplicaStates replicas) {
    wait_for_saves();  // limits the memory of pending saves to one checkpoint
    const SharedParameters parameters = std::make_shared<std::vector<float>>(read_validated_parameters(run_));
    const SharedParameters result = run_.graph.training_config.optimizer.has_polynomial_ema
                                        ? std::make_shared<std::vector<float>>(run_.optimizer->get_ema_parameters())
                                        : parameters;
    save_due_weights(run_, result);
    if (validator_.is_evaluation_due() &&
        validator_.evaluate_and_save_best(*result) == Validator::Decision::stop_early) {
      run_.end_iteration = run_.progress.iteration;
      run_.observer.log_info(format_text("Stopping early, after {} without a gain",
                                         format_count(run_.state.evaluations_without_gain, "evaluation")));
      save_final_weights(run_, result);
    }
    // `last` is saved last, because a restart from it does not repeat the saves and the evaluation above.
    if (is_save_due(run_) || is_stopping) save_last_checkpoint(run_, parameters, std::move(replicas), is_stopping);
    run_.group.take_wait_seconds();  // exclude saving and evaluation from the statistics
  }

  StepTimer step_timer_;
  TrainingRun run_;
  Validator validator_;
  StatusExchange status_;
};

}  // namespace

TrainingStatus train(const TrainOptions& options, ProcessGroup& group, SupervisorClient& supervisor,
                     TrainObserver& observer) {
  return Trainer(set_up_training(options, group, supervisor, observer)).train();
}

}  // namespace nightjar
