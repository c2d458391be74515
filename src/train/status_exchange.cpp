#include "train/status_exchange.hpp"

#include <algorithm>
#include <ranges>

#include "base/signals.hpp"
#include "train/divergence.hpp"

namespace nightjar {
namespace {

/// Iterations between logs of the worker statistics.
constexpr int stats_log_interval = 100;

}  // namespace

StatusExchange::StatusExchange(TrainingRun& run)
    : run_(run), local_report_{.iteration = run.progress.iteration}, last_log_iteration_(run.progress.iteration) {
  if (run.options.time_limit_minutes)
    time_limit_.emplace(60. * *run.options.time_limit_minutes, run.state.elapsed_seconds);
}

void StatusExchange::record_step(const StepResult& step) {
  if (time_limit_) {
    run_.state.elapsed_seconds = time_limit_->get_elapsed_seconds();
    if (const std::optional<double> estimate = time_limit_->estimate_end_iteration(step.position.iteration))
      local_report_.end_iteration = static_cast<int>(std::clamp<double>(*estimate, 1, run_.max_batches));
  }
  if (!has_diverged_locally() && has_diverged(step.loss, run_.state.loss_scaler))
    local_report_.divergence_iteration = step.position.iteration;
  local_report_.iteration = step.position.iteration;
  local_report_.learning_rate = step.learning_rate;
  WorkerStats& stats = local_report_.stats;
  stats.loss = run_.state.average_loss;
  stats.image_count += run_.shard.size;
  stats.total_seconds += step.total_seconds;
  stats.data_wait_seconds += step.data_wait_seconds;
}

void StatusExchange::reset_stats() {
  local_report_.stats = {};
  run_.group.take_wait_seconds();  // discard the accumulated wait time
}

std::string StatusExchange::take_report() {
  const double wait_seconds = run_.group.take_wait_seconds();
  local_report_.stats.total_seconds += wait_seconds;
  local_report_.stats.peer_wait_seconds += wait_seconds;
  const int iteration = local_report_.iteration;
  local_report_.is_log_due = iteration / stats_log_interval > last_log_iteration_ / stats_log_interval ||
                             (iteration >= run_.end_iteration && iteration > last_log_iteration_);
  local_report_.stop_requested = get_stop_signal() != 0;
  std::string bytes = to_bytes(local_report_);
  if (local_report_.is_log_due) {
    last_log_iteration_ = iteration;
    local_report_.stats = {};
  }
  return bytes;
}

void StatusExchange::process_reports(std::span<const std::string> messages) {
  if (messages.empty()) return;
  const std::vector<RankReport> reports = from_bytes<RankReport>(messages);
  for (const RankReport& report : reports)
    if (report.divergence_iteration > 0)
      throw_divergence_error(run_, "the loss or its gradient", report.divergence_iteration);
  const std::vector worker_stats(std::from_range, reports | std::views::transform(&RankReport::stats));
  if (worker_stats[0].image_count > 0) run_.observer.on_worker_stats(worker_stats);
  if (run_.metrics_log && reports[0].is_log_due)
    run_.metrics_log->log_worker_stats(reports[0].iteration, reports[0].learning_rate, worker_stats);
  // Only a step may finish the run, since the checkpoints that are due have already been determined.
  if (reports[0].end_iteration > 0 && !run_.is_finished())
    run_.end_iteration = std::max(reports[0].end_iteration, run_.progress.iteration + 1);
  stop_requested_ = stop_requested_ || std::ranges::contains(reports, true, &RankReport::stop_requested);
}

}  // namespace nightjar
