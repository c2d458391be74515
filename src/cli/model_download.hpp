#pragma once

#include "cli/console.hpp"
#include "zoo/download.hpp"

namespace nightjar::cli {

/// download_model(), with a progress bar in kilobytes.
inline void download_with_progress(const PretrainedModel& model) {
  ProgressBar progress_bar;
  Stopwatch update_stopwatch;
  download_model(model, {.log_info = print_info, .on_progress = [&](Index received_bytes, Index total_bytes) {
                           constexpr double update_interval_seconds = .1;
                           if (update_stopwatch.get_elapsed_seconds() < update_interval_seconds) return;
                           update_stopwatch = {};
                           progress_bar.update(ceil_div<Index>(received_bytes, 1000),
                                               ceil_div<Index>(total_bytes, 1000));
                         }});
}

}  // namespace nightjar::cli
