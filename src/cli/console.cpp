#include "cli/console.hpp"

#include <cerrno>
#include <cstdio>
#include <iostream>
#include <print>
#include <system_error>

#include "base/system.hpp"
#include "base/text.hpp"
#include "data/data_file.hpp"
#include "eval/metrics.hpp"

namespace nightjar::cli {

void print_info(std::string_view message) {
  static_cast<void>(std::fputs(format_text("{}\n", message).c_str(), stderr));
}
void print_warning(std::string_view message) { print_info(format_text("warning: {}", message)); }
void print_error(std::string_view message) { print_info(format_text("error: {}", message)); }

void print_inference_time(const Path& image_path, double seconds) {
  std::println("{}: Predicted in {:f} milli-seconds.", image_path.string(), 1000 * seconds);
}

void prompt_for_path() {
  std::print("Enter Image Path: ");
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category());
}

Path parse_input_path(std::string_view text) { return resolve_path(text, {}).value_or(unquote(text)); }

void for_each_stdin_path(const std::function<void(const Path&)>& callback) {
  prompt_for_path();
  for (std::string line; std::getline(std::cin, line) && get_stop_signal() == 0;) {
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);  // UTF-8 byte order mark
    if (trim(line).empty()) continue;
    callback(parse_input_path(trim(line)));
    prompt_for_path();
  }
  std::println("");
}

ProgressBar::ProgressBar() : is_enabled_(os::is_terminal(stderr)) {}

void ProgressBar::update(Index completed_count, Index total_count) {
  update(completed_count, total_count,
         stopwatch_.get_elapsed_seconds() / static_cast<double>(completed_count) *
             static_cast<double>(total_count - completed_count));
}

void ProgressBar::update(Index completed_count, Index total_count, double remaining_seconds) {
  if (!is_enabled_) return;
  constexpr int bar_width = 30;
  std::print(stderr, "\r[{:<{}}] {}/{}  {} left\x1b[K", std::string(bar_width * completed_count / total_count, '#'),
             bar_width, completed_count, total_count, format_duration(remaining_seconds));
  is_drawn_ = true;
}

void ProgressBar::clear() noexcept {
  if (is_drawn_) static_cast<void>(std::fputs("\r\x1b[K", stderr));
  is_drawn_ = false;
}

LogCallback make_warning_printer(ProgressBar& progress_bar) {
  return [&progress_bar](std::string_view message) {
    progress_bar.clear();
    print_warning(message);
  };
}

std::string format_duration(double seconds) {
  const auto whole_seconds = static_cast<Index>(seconds);
  return format_text("{}:{:02}:{:02}", whole_seconds / 3600, whole_seconds / 60 % 60, whole_seconds % 60);
}

void print_metrics(const Metrics& metrics, const EvalOptions& options, std::span<const std::string> class_names) {
  std::print("{}", format_metrics(metrics, options, class_names));
}

}  // namespace nightjar::cli
