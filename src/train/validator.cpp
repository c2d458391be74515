#include "train/validator.hpp"

#include <algorithm>
#include <cmath>

namespace nightjar {
namespace {

/// The mAP difference that a change of device or precision can cause with the same weights and data.
constexpr double map_tolerance = .002;
/// In iterations. The maximum leaves room to add the current iteration without overflow.
constexpr Index min_eval_interval = 100, max_eval_interval = 1 << 30;

}  // namespace

void Validator::reevaluate_best_checkpoint() {
  std::vector<float> best_parameters;
  if (run_.checkpoint_manager && run_.progress.iteration > 0 &&
      std::filesystem::exists(run_.checkpoint_manager->get_store().get_weights_path("best")))
    best_parameters = read_weights(run_.graph, run_.checkpoint_manager->get_store().get_weights_path("best")).values;
  run_.group.broadcast(best_parameters);
  if (best_parameters.empty()) {
    run_.state.best_map = run_.state.best_score = -1;
    return;
  }
  // This evaluator is temporary: its batch size depends on free memory that the first training steps may still need.
  const Metrics metrics = DistributedEvaluator(run_, /*cache_bytes=*/0).evaluate_on_all_ranks(best_parameters);
  const double recorded_map = std::exchange(run_.state.best_map, get_primary_metric(metrics));
  run_.state.best_score = get_score(metrics);
  const bool digest_matches =
      std::exchange(run_.state.best_digest, compute_digest(best_parameters)) == compute_digest(best_parameters);
  if (run_.checkpoint_manager && !run_.options.is_restart &&
      (!digest_matches || std::abs(recorded_map - run_.state.best_map) > map_tolerance))
    run_.checkpoint_manager->archive_best();
  run_.observer.log_info(format_text("The best checkpoint so far has mAP {:f}", run_.state.best_map));
}

void Validator::schedule_first_evaluation() {
  const int latest_eval_iteration =
      std::max(run_.progress.iteration + get_eval_interval(), run_.graph.training_config.lr_schedule.burn_in);
  if (run_.state.next_eval_iteration <= run_.progress.iteration ||
      run_.state.next_eval_iteration > latest_eval_iteration)
    run_.state.next_eval_iteration = latest_eval_iteration;
}

bool Validator::is_evaluation_due() const {
  return run_.options.evaluate_map && (run_.progress.iteration >= run_.state.next_eval_iteration || run_.is_finished());
}

int Validator::get_eval_interval() const {
  return static_cast<int>(
      std::clamp<Index>(Index{run_.options.eval_interval_epochs} * run_.datasets.training.size() / run_.batch_size,
                        min_eval_interval, max_eval_interval));
}

double Validator::get_score(const Metrics& metrics) const {
  return run_.graph.training_config.recipe == Recipe::nightjar ? std::get<DetectionMetrics>(metrics).coco_ap.value_or(0)
                                                               : get_primary_metric(metrics);
}

Validator::Decision Validator::evaluate_and_save_best(std::span<const float> parameters) {
  run_.state.next_eval_iteration = run_.progress.iteration + get_eval_interval();
  Metrics metrics;
  try {
    metrics = evaluator_.evaluate_on_all_ranks(parameters);
  } catch (const FatalTrainingError& error) {
    if (run_.is_finished()) {
      final_evaluation_error_ = error.what();
    } else {
      run_.warn(format_text("mAP evaluation failed, and training continues: {}", error.what()));
    }
    return Decision::continue_training;
  }
  TrainingState& state = run_.state;
  const double score = get_score(metrics);
  const double best_score = run_.group.broadcast_value(state.best_score);  // only rank 0 knows which saves succeeded
  state.evaluations_without_gain = score > best_score ? 0 : state.evaluations_without_gain + 1;
  if (run_.checkpoint_manager) {
    const double primary_metric = get_primary_metric(metrics);
    const bool is_best =
        score >= best_score || !std::filesystem::exists(run_.checkpoint_manager->get_store().get_weights_path("best"));
    if (is_best && run_.checkpoint_manager->save_weights("best", parameters, run_.progress.images_seen)) {
      state.best_score = score;
      state.best_map = primary_metric;
      state.best_digest = compute_digest(parameters);
    }
    run_.metrics_log->log_map(run_.progress.iteration, primary_metric);
    run_.observer.on_evaluation_end(run_.progress.iteration, metrics, is_best ? primary_metric : state.best_map);
  }
  const int limit = run_.options.early_stop_count;
  return limit > 0 && state.evaluations_without_gain >= limit && !run_.is_finished() ? Decision::stop_early
                                                                                     : Decision::continue_training;
}

void Validator::check_final_evaluation() const {
  if (!final_evaluation_error_.empty())
    throw FatalTrainingError(
        format_text("the final weights are saved, but mAP evaluation failed: {}", final_evaluation_error_));
}

}  // namespace nightjar
