#include "train/checkpoint_store.hpp"

#include <algorithm>
#include <thread>
#include <vector>

#include "base/input_registry.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "model/weights.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

bool is_checkpoint_tag(std::string_view tag) {
  return tag == "last" || tag == "best" || tag == "final" || tag == "ema" ||
         (!tag.empty() && tag.find_first_not_of("0123456789") == std::string_view::npos);
}

/// A new state file is written to the pending path, and renamed after its weights have replaced the previous ones.
Path get_state_path(Path weights_path) { return weights_path.replace_extension(".state"); }
Path get_pending_state_path(Path weights_path) { return weights_path.replace_extension(".next"); }

}  // namespace

std::string get_run_name(const Graph& graph) {
  const std::string name = Path(graph.net_section.get_location().file).filename().string();
  return name.substr(0, name.find('.'));
}

std::string get_cfg_name(const Graph& graph) {
  const std::string name = Path(graph.net_section.get_location().file).filename().string();
  return decode_utf8(name) ? name : "";
}

SaveIntervals SaveIntervals::from_data_file(DataFile& data_file, const Graph& graph) {
  return {.numbered = data_file.get_entries().get_int(
              "saveweights", graph.training_config.lr_schedule.max_batches < 10'000 ? 1000 : 10'000, 1),
          .last = data_file.get_entries().get_int("savelast", 100, 1)};
}

CheckpointStore::CheckpointStore(DataFile& data_file, const Graph& graph)
    : directory_(data_file.get_output_directory("backup")), run_name_(get_run_name(graph)) {
  try {
    create_writable_directory(directory_);
  } catch (const Error& error) {
    throw Error(data_file.get_entries().get_location("backup"),
                "cannot save checkpoints ({}); choose a different backup directory", error.what());
  }
  acquire_lock();
  // Remove the temporary files, <file>.<thread ID>.partial, of a run that was killed.
  for (const fs::directory_entry& entry : fs::directory_iterator(directory_))
    if (entry.path().extension() == ".partial" && is_checkpoint(entry.path().stem().stem())) fs::remove(entry.path());
}

// The lock is released when its process exits. Retries for 2 s, since a process that was just killed may still hold it.
void CheckpointStore::acquire_lock() {
  lock_file_.reset(os::open_file(directory_ / format_text(".{}.lock", run_name_), 'a'));
  constexpr int max_retry_count = 40;
  for (int attempt = 0; lock_file_ && !os::try_lock_file(lock_file_.get()); ++attempt) {
    if (attempt == max_retry_count)
      throw Error(
          "another run is writing {}; wait for it to finish, or use a different backup directory or cfg file name",
          get_weights_path("*").string());
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

bool CheckpointStore::restore_directory() {
  std::error_code ignored;
  if (fs::exists(directory_, ignored) || !fs::create_directories(directory_, ignored)) return false;
  acquire_lock();
  return true;
}

Path CheckpointStore::get_weights_path(std::string_view tag) const {
  return directory_ / format_text("{}_{}.weights", run_name_, tag);
}

void CheckpointStore::save_last(std::span<const float> parameters, const CheckpointState& state) const {
  const Path weights_path = get_weights_path("last");
  unregister_input(get_pending_state_path(weights_path));
  OutputFile state_file(get_pending_state_path(weights_path));
  write_checkpoint_state(state_file, state);
  state_file.sync();
  OutputFile weights_file = stage_weights(weights_path, parameters, state.training.images_seen);
  state_file.commit();
  weights_file.commit();
  fs::rename(get_pending_state_path(weights_path), get_state_path(weights_path));
}

std::optional<CheckpointState> CheckpointStore::find_state(const Path& source_path, std::span<const float> parameters,
                                                           std::uint64_t images_seen) const {
  const std::uint64_t digest = compute_digest(parameters);
  for (const Path& weights_path : {source_path, get_weights_path("last")}) {
    if (auto state = read_checkpoint_state(get_pending_state_path(weights_path), digest, images_seen)) {
      if (contains(weights_path))
        fs::rename(get_pending_state_path(weights_path), get_state_path(weights_path));  // free the pending path
      return state;
    }
    if (auto state = read_checkpoint_state(get_state_path(weights_path), digest, images_seen)) return state;
  }
  return std::nullopt;
}

bool CheckpointStore::is_checkpoint(const Path& path) const {
  const std::string stem = path.stem().string();
  const Path extension = path.extension();
  return (extension == ".weights" || extension == ".state" || extension == ".next") &&
         stem.starts_with(run_name_ + "_") && is_checkpoint_tag(stem.substr(run_name_.size() + 1));
}

bool CheckpointStore::contains(const Path& weights_path) const {
  std::error_code ignored;
  return is_checkpoint(weights_path) && fs::equivalent(weights_path, directory_ / weights_path.filename(), ignored);
}

bool CheckpointStore::archive_replaceable_files(const std::optional<ResumePoint>& resume_point) {
  const auto is_replaceable = [&](const Path& path) {
    if (!resume_point) return is_checkpoint(path) || path == get_log_path() || path == get_chart_path();
    if (!is_checkpoint(path)) return false;
    const std::string tag = path.stem().string().substr(run_name_.size() + 1);
    const std::uint64_t images_seen = read_images_seen(get_weights_path(tag));
    // After a change of `batch`, the iteration and the images seen may disagree about which checkpoint is later.
    if (const std::optional<double> iteration = parse_number(tag))
      return *iteration > resume_point->iteration || images_seen > resume_point->images_seen;
    // `best` is overwritten only by a better checkpoint, and `last` and `ema` only by their own continuations.
    return tag == "final" || (tag != "best" && images_seen != resume_point->images_seen);
  };
  std::vector<Path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory_))
    if (is_replaceable(entry.path())) paths.push_back(entry.path());
  if (std::ranges::none_of(paths, [&](const Path& path) { return is_checkpoint(path); })) return false;
  for (const Path& path : paths) fs::rename(path, get_archive_directory() / path.filename());
  if (resume_point)
    for (const Path& path : {get_log_path(), get_chart_path()}) copy_to_archive(path);
  return true;
}

void CheckpointStore::copy_to_archive(const Path& path) {
  if (fs::exists(path)) fs::copy_file(path, get_archive_directory() / path.filename());
}

const Path& CheckpointStore::get_archive_directory() {
  for (int run_number = 1; archive_directory_.empty(); ++run_number)
    if (const Path directory = directory_ / format_text("{}_run{}", run_name_, run_number);
        !fs::exists(directory) && fs::create_directory(directory))
      archive_directory_ = directory;
  return archive_directory_;
}

}  // namespace nightjar
