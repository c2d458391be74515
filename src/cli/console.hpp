#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/stopwatch.hpp"
#include "eval/metrics.hpp"

namespace nightjar::cli {

void print_info(std::string_view message);
void print_warning(std::string_view message);
void print_error(std::string_view message);

/// Prints Darknet's line that precedes the predictions for an image.
void print_inference_time(const Path& image_path, double seconds);

/// Throws std::system_error if standard output cannot be written.
void prompt_for_path();
Path parse_input_path(std::string_view text);
/// Prompts for image paths and calls `callback` for each, until end of input or a stop signal.
void for_each_stdin_path(const std::function<void(const Path&)>& callback);

/// A progress bar on the last line of a terminal. It is disabled if stderr is a file or a pipe.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Estimates the remaining time from the elapsed time.
  void update(Index completed_count, Index total_count);
  void update(Index completed_count, Index total_count, double remaining_seconds);
  /// Call this before printing anything else.
  void clear() noexcept;

 private:
  bool is_enabled_, is_drawn_ = false;
  Stopwatch stopwatch_;
};

/// Returns a callback that clears `progress_bar`, and then calls print_warning().
LogCallback make_warning_printer(ProgressBar& progress_bar);

std::string format_duration(double seconds);

/// Prints format_metrics() to standard output.
void print_metrics(const Metrics& metrics, const EvalOptions& options, std::span<const std::string> class_names);

}  // namespace nightjar::cli
