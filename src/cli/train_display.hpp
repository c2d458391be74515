#pragma once

#include "train/train_observer.hpp"
#include "video/preview_server.hpp"

namespace nightjar::cli {

struct TrainDisplayOptions {
  bool dont_show = false, show_imgs = false, verbose = false;
  std::string chart_path;
  PreviewOptions preview;
};

std::unique_ptr<TrainObserver> make_train_display(const TrainDisplayOptions& options, const EvalOptions& eval_options);

}  // namespace nightjar::cli
