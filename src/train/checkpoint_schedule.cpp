#include "train/checkpoint_schedule.hpp"

namespace nightjar {
namespace {

/// Returns whether the last step reached or crossed a multiple of `interval`.
bool has_reached_multiple(const TrainingRun& run, int interval) {
  return run.progress.iteration % interval < run.options.batch_scale;
}

}  // namespace

bool is_save_due(const TrainingRun& run) {
  return run.is_finished() || has_reached_multiple(run, run.save_intervals.last) ||
         has_reached_multiple(run, run.save_intervals.numbered);
}

void save_due_weights(TrainingRun& run, const SharedParameters& parameters) {
  if (!run.checkpoint_manager) return;
  if (const int interval = run.save_intervals.numbered; has_reached_multiple(run, interval))
    run.checkpoint_manager->save_weights_async(std::to_string(run.progress.iteration / interval * interval), parameters,
                                               run.progress.images_seen);
  if (run.is_finished()) save_final_weights(run, parameters);
}

void save_final_weights(TrainingRun& run, const SharedParameters& parameters) {
  if (run.checkpoint_manager)
    run.checkpoint_manager->save_weights_async("final", parameters, run.progress.images_seen, /*required=*/true);
}

void save_last_checkpoint(TrainingRun& run, const SharedParameters& parameters, ReplicaStates replicas, bool required) {
  if (!run.checkpoint_manager) {
    run.supervisor.set_restart_weights({}, /*is_checkpoint=*/true);
    return;
  }
  if (run.optimizer->has_ema())
    run.checkpoint_manager->save_weights_async(
        "ema", std::make_shared<std::vector<float>>(run.optimizer->get_ema_parameters()), run.progress.images_seen);
  run.state.end_iteration = run.end_iteration < run.max_batches ? run.end_iteration : 0;
  run.state.images_seen = run.progress.images_seen;
  run.checkpoint_manager->save_last_async(parameters,
                                          {.training = run.state,
                                           .optimizer = run.optimizer->get_state(),
                                           .replicas = std::move(replicas),
                                           .cfg_name = get_cfg_name(run.graph),
                                           .loss_history = run.loss_history.get_values()},
                                          required);
}

}  // namespace nightjar
