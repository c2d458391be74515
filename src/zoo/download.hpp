#pragma once

#include "zoo/catalog.hpp"

namespace nightjar {

struct DownloadObserver {
  LogCallback log_info;
  std::function<void(Index received_bytes, Index total_bytes)> on_progress = [](Index, Index) {};
};

/// Writes the model's cfg to the cache directory, and downloads its weights unless they are there. The weights file
/// appears only once it is complete and fits the cfg. An interrupted download resumes at the next call.
void download_model(const PretrainedModel& model, const DownloadObserver& observer);

/// Throws if `model` is a backbone.
void require_complete_model(const PretrainedModel& model);

}  // namespace nightjar
