#pragma once

#include <optional>
#include <span>
#include <string>

#include "data/data_file.hpp"
#include "model/graph.hpp"
#include "train/checkpoint_state.hpp"

namespace nightjar {

/// Returns the cfg's file name up to its first dot, which is the prefix of the run's output files.
std::string get_run_name(const Graph& graph);

/// Returns the cfg's full file name, as stored in the state file. If it is not valid UTF-8, returns "", which matches
/// any name.
std::string get_cfg_name(const Graph& graph);

/// The position at which a run resumes from a checkpoint in its own backup directory.
struct ResumePoint {
  int iteration = 0;
  std::uint64_t images_seen = 0;
};

/// Iterations between numbered checkpoints, and between `last` checkpoints.
struct SaveIntervals {
  int numbered = 1, last = 1;

  static SaveIntervals from_data_file(DataFile& data_file, const Graph& graph);
};

/// A run's files in the backup directory: `<run name>_<tag>.weights`, and the state file for the tag "last".
class CheckpointStore {
 public:
  /// Creates the directory, verifies that it is writable, and locks it against other runs with the same name.
  CheckpointStore(DataFile& data_file, const Graph& graph);

  [[nodiscard]] Path get_weights_path(std::string_view tag) const;
  [[nodiscard]] Path get_log_path() const { return directory_ / (run_name_ + "_log.csv"); }
  [[nodiscard]] Path get_chart_path() const { return directory_ / ("chart_" + run_name_ + ".png"); }
  /// Recreates and locks the directory if it has been deleted. Returns whether it did so.
  bool restore_directory();

  /// Crash-safe: if the process is killed at any point, the weights on disk have a matching state file.
  void save_last(std::span<const float> parameters, const CheckpointState& state) const;
  /// Returns the state that matches `parameters`. Looks next to `source_path` first, and then at this run's `last`.
  [[nodiscard]] std::optional<CheckpointState> find_state(const Path& source_path, std::span<const float> parameters,
                                                          std::uint64_t images_seen) const;

  /// Returns whether `weights_path` is one of this run's checkpoints in the backup directory.
  [[nodiscard]] bool contains(const Path& weights_path) const;
  /// Moves the files that this run would overwrite to the archive directory: all files with this run name, or for a
  /// resumed run, those that are later than `resume_point`. Returns whether any were moved.
  bool archive_replaceable_files(const std::optional<ResumePoint>& resume_point);
  void copy_to_archive(const Path& path);
  /// Returns the first unused directory of `<run name>_run1`, `_run2`, ... The first call creates it.
  const Path& get_archive_directory();

 private:
  void acquire_lock();
  [[nodiscard]] bool is_checkpoint(const Path& path) const;

  Path directory_, archive_directory_;
  std::string run_name_;
  std::unique_ptr<std::FILE, FileCloser> lock_file_;
};

}  // namespace nightjar
