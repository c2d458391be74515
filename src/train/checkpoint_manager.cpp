#include "train/checkpoint_manager.hpp"

#include "base/input_registry.hpp"

namespace nightjar {

MetricsLog CheckpointManager::begin_run(const TrainOptions& options, int iteration, std::uint64_t images_seen) {
  const bool weights_in_store = options.weights_path && store_.contains(*options.weights_path);
  const bool is_resumed = weights_in_store && iteration > 0;
  const auto resume_point =
      is_resumed ? std::optional(ResumePoint{.iteration = iteration, .images_seen = images_seen}) : std::nullopt;
  if (!options.is_restart && store_.archive_replaceable_files(resume_point)) {
    const Path& archive_directory = store_.get_archive_directory();
    observer_.log_info(format_text("Moved the checkpoints of an earlier run to {}", archive_directory.string()));
    if (weights_in_store && !std::filesystem::exists(*options.weights_path))
      supervisor_.set_restart_weights(archive_directory / options.weights_path->filename(), /*is_checkpoint=*/false);
  }
  return {store_.get_log_path(), iteration, [this](std::string_view message) { observer_.log_info(message); },
          [this](std::string_view message) { observer_.log_warning(message); }};
}

void CheckpointManager::archive_best() {
  store_.copy_to_archive(store_.get_weights_path("best"));
  observer_.log_info(format_text("Copied the best checkpoint so far to {}", store_.get_archive_directory().string()));
}

void CheckpointManager::restore_directory() {
  if (store_.restore_directory())
    observer_.log_warning(
        format_text("the backup directory {} was deleted, with its checkpoints; it has been created again",
                    store_.get_log_path().parent_path().string()));
}

void CheckpointManager::start_save(const Path& path, bool required, std::move_only_function<void()> write_files) {
  restore_directory();
  const std::shared_future<void> previous =
      pending_saves_.empty() ? std::shared_future<void>() : pending_saves_.back().result;
  auto run_save = [this, path, previous, write = std::move(write_files)]() mutable {
    if (previous.valid()) previous.wait();
    unregister_input(path);  // a resumed run has registered its own checkpoints as inputs
    write();
    supervisor_.report_progress();
  };
  pending_saves_.push_back(
      {.path = path, .result = std::async(std::launch::async, std::move(run_save)), .required = required});
  if (required) wait_for_saves();
}

bool CheckpointManager::finish_oldest_save() {
  const PendingSave save = std::move(pending_saves_.front());
  pending_saves_.pop_front();
  try {
    save.result.get();
  } catch (const std::runtime_error& error) {
    if (save.required) throw FatalTrainingError(error.what());
    observer_.log_warning(
        format_text("{}; {}training continues", error.what(),
                    std::filesystem::exists(save.path) ? "the earlier checkpoint is intact, and " : ""));
    return false;
  }
  observer_.log_info(format_text("Saving weights to {}", save.path.string()));
  return true;
}

void CheckpointManager::report_finished_saves() {
  while (!pending_saves_.empty() &&
         pending_saves_.front().result.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish_oldest_save();
}

void CheckpointManager::wait_for_saves() {
  while (!pending_saves_.empty()) finish_oldest_save();
}

void CheckpointManager::save_weights_async(std::string_view tag, SharedParameters parameters, std::uint64_t images_seen,
                                           bool required) {
  const Path path = store_.get_weights_path(tag);
  start_save(path, required,
             [path, values = std::move(parameters), images_seen] { write_weights(path, *values, images_seen); });
}

void CheckpointManager::save_last_async(SharedParameters parameters, CheckpointState state, bool required) {
  const Path path = store_.get_weights_path("last");
  start_save(path, required, [this, path, values = std::move(parameters), saved_state = std::move(state)]() mutable {
    saved_state.training.weights_digest = compute_digest(*values);
    store_.save_last(*values, saved_state);
    supervisor_.set_restart_weights(path, /*is_checkpoint=*/true);
  });
}

bool CheckpointManager::save_weights(std::string_view tag, std::span<const float> parameters,
                                     std::uint64_t images_seen) {
  wait_for_saves();
  save_weights_async(tag, std::make_shared<std::vector<float>>(std::from_range, parameters), images_seen);
  return finish_oldest_save();
}

}  // namespace nightjar
