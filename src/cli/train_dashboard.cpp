#include "cli/train_dashboard.hpp"

#include <nlohmann/json.hpp>

#include "cli/console.hpp"
#include "data/json_output.hpp"

namespace nightjar::cli {
namespace {

constexpr int chart_jpeg_quality = 90;

/// Returns `value` rounded to `decimal_count` decimals, or null if it is unset.
nlohmann::json to_rounded_json(std::optional<double> value, int decimal_count = 6) {
  if (!value) return nullptr;
  return round_to_decimals(*value, decimal_count);
}

}  // namespace

TrainDashboard::TrainDashboard(const PreviewOptions& options, std::string run_name, int iteration_count,
                               const LogCallback& log_info)
    : run_name_(std::move(run_name)),
      iteration_count_(iteration_count),
      preview_server_(options, chart_jpeg_quality, {.get_status_json = [this] { return format_status_json(); }},
                      log_info) {}

void TrainDashboard::set_progress(const TrainingProgress& progress) {
  const std::scoped_lock lock(mutex_);
  progress_ = progress;
}

void TrainDashboard::set_map(double map, double best_map) {
  const std::scoped_lock lock(mutex_);
  map_ = map;
  best_map_ = best_map;
}

void TrainDashboard::set_worker_stats(std::span<const WorkerStats> worker_stats) {
  const std::scoped_lock lock(mutex_);
  worker_stats_.assign_range(worker_stats);
}

void TrainDashboard::publish_chart(const Image& chart) {
  preview_server_.publish_image(std::async(std::launch::deferred, [chart] { return chart; }));
}

std::string TrainDashboard::format_status_json() {
  const std::scoped_lock lock(mutex_);
  nlohmann::json workers = nlohmann::json::array();
  for (const WorkerStats& stats : worker_stats_) {
    const double seconds = std::max(stats.total_seconds, 1e-9);
    workers.push_back({{"rate", to_rounded_json(stats.image_count / seconds, 1)},
                       {"data_wait", to_rounded_json(stats.data_wait_seconds / seconds, 3)},
                       {"peer_wait", to_rounded_json(stats.peer_wait_seconds / seconds, 3)}});
  }
  const nlohmann::json status{{"run", run_name_},
                              {"iteration", progress_.iteration},
                              {"iterations", iteration_count_},
                              {"loss", to_rounded_json(progress_.loss)},
                              {"average_loss", to_rounded_json(progress_.average_loss)},
                              {"map", to_rounded_json(map_)},
                              {"best_map", to_rounded_json(best_map_)},
                              {"time_left", format_duration(progress_.remaining_seconds)},
                              {"workers", workers}};
  return serialize_json(status);
}

}  // namespace nightjar::cli
