#include "train/metrics_log.hpp"

#include <algorithm>
#include <fstream>
#include <ranges>

#include "base/text.hpp"

namespace nightjar {
namespace {

constexpr std::string_view csv_header =
    "iteration,worker,loss,rate,images_per_second,compute_share,data_share,peers_share,map\n";
/// A wait that exceeds this fraction of the total time is reported as a bottleneck.
constexpr double bottleneck_fraction = .2;

}  // namespace

MetricsLog::MetricsLog(Path path, int iteration, LogCallback log_info, LogCallback warn)
    : path_(std::move(path)), log_info_(std::move(log_info)), warn_(std::move(warn)) {
  std::string kept_rows(csv_header);
  std::ifstream file(path_);
  // A last row without a newline is truncated, and is dropped.
  for (std::string row; std::getline(file, row) && !file.eof();) {
    const std::vector<std::string_view> fields = split(row, ",\r");  // empty fields are dropped
    const auto parse_field = [&](std::size_t i) {
      return i < fields.size() ? parse_number(fields[i]).value_or(-1) : -1;
    };
    if (parse_field(0) < 0 || parse_field(0) > iteration) continue;
    kept_rows += row + "\n";
    const bool is_map = fields.size() == 2;  // iteration,map; any other row starts with iteration,worker,loss
    if (is_map || parse_field(1) == 0)
      history_.push_back(
          {.iteration = static_cast<int>(parse_field(0)), .value = parse_field(is_map ? 1 : 2), .is_map = is_map});
  }
  write_file(path_, kept_rows);
}

void MetricsLog::append_rows(const std::string& rows) {
  try {
    const bool file_exists = std::filesystem::exists(path_);
    OutputFile file(path_, FileWriteMode::append);
    file.write(file_exists ? rows : std::string(csv_header) + rows);
    file.commit();
  } catch (const std::runtime_error& error) {
    if (issued_warnings_.insert(path_.string()).second) warn_(format_text("{}; training continues", error.what()));
  }
}

void MetricsLog::log_worker_stats(int iteration, float learning_rate, std::span<const WorkerStats> worker_stats) {
  std::string rows;
  for (const auto& [rank, stats] : std::views::enumerate(worker_stats)) {
    const double images_per_second = stats.image_count / stats.total_seconds;
    const double compute_fraction = stats.get_compute_seconds() / stats.total_seconds;
    const double data_wait_fraction = stats.data_wait_seconds / stats.total_seconds;
    const double peer_wait_fraction = stats.peer_wait_seconds / stats.total_seconds;
    log_info_(format_text(
        "Worker {}: {:.1f} images/s; {:.0f}% computing, {:.0f}% waiting for data, {:.0f}% waiting for peers", rank,
        images_per_second, 100 * compute_fraction, 100 * data_wait_fraction, 100 * peer_wait_fraction));
    rows += format_text("{},{},{},{},{:.2f},{:.3f},{:.3f},{:.3f},\n", iteration, rank, stats.loss, learning_rate,
                        images_per_second, compute_fraction, data_wait_fraction, peer_wait_fraction);
  }
  append_rows(rows);
  if (const auto diagnosis = diagnose_bottleneck(worker_stats); diagnosis && issued_warnings_.insert(*diagnosis).second)
    warn_(*diagnosis);
}

void MetricsLog::log_map(int iteration, double mean_ap) {
  append_rows(format_text("{},,,,,,,,{:f}\n", iteration, mean_ap));
}

std::optional<std::string> diagnose_bottleneck(std::span<const WorkerStats> worker_stats) {
  const auto is_bottleneck = [](const WorkerStats& stats, double wait_seconds) {
    return wait_seconds > bottleneck_fraction * stats.total_seconds;
  };
  if (std::ranges::any_of(worker_stats,
                          [&](const WorkerStats& stats) { return is_bottleneck(stats, stats.data_wait_seconds); }))
    return "data loading is the bottleneck; raise -cache_mb until the decoded images fit, downscale very large "
           "images, move them to a faster disk, or use more CPU cores";
  const auto slowest = std::ranges::max_element(worker_stats, {}, &WorkerStats::get_compute_seconds);
  const double min_compute_seconds =
      std::ranges::min(worker_stats, {}, &WorkerStats::get_compute_seconds).get_compute_seconds();
  if (is_bottleneck(*slowest, slowest->get_compute_seconds() - min_compute_seconds))
    return format_text(
        "worker {} is slower than the others, which wait for it; check whether its device is older, overheating or "
        "shared with another program, or exclude it",
        slowest - worker_stats.begin());
  if (std::ranges::all_of(worker_stats,
                          [&](const WorkerStats& stats) { return is_bottleneck(stats, stats.peer_wait_seconds); }))
    return "weight averaging is the bottleneck; raise -sync_every, or use a faster interconnect";
  return std::nullopt;
}

}  // namespace nightjar
