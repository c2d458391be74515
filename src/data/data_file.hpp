#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "model/recipe.hpp"
#include "model/section.hpp"

namespace nightjar {

/// `init` writes this file into each run directory. The relative paths in such a directory's files refer to it,
/// whatever the working directory is.
constexpr std::string_view train_command_file_name = "train-command.txt";

/// A parsed .data file. Values are validated on access, so each command requires only the keys that it uses.
class DataFile {
 public:
  DataFile(const Path& path, const LogCallback& warn);
  /// Parses `lines`, which were already read from `path`.
  DataFile(std::span<const std::string> lines, const Path& path, const LogCallback& warn);

  [[nodiscard]] bool contains(std::string_view key) const { return entries_.has_key(key); }
  /// Resolves the value of `key` to an existing file or directory, or throws.
  Path get_input_path(std::string_view key);
  /// Returns the value of `key` as a directory, relative to the working directory. It need not exist.
  Path get_output_directory(std::string_view key);
  /// Throws unless the names file and the `classes` key agree with `class_count`, which comes from the cfg.
  std::vector<std::string> read_class_names(int class_count);
  Path get_names_path();
  /// Returns the strings that identify each class in a classifier's image paths: the `labels` file, or else `names`.
  std::vector<std::string> read_classifier_labels(int class_count);
  Recipe get_recipe();
  Section& get_entries() { return entries_; }

 private:
  Section entries_;
};

/// Reads one class name per line. If `class_count` is set, throws unless the number of names equals it.
std::vector<std::string> read_names_file(const Path& path, std::optional<int> class_count);

/// Resolves `path_text`, which appears in `referencing_file`, against the working directory and then against that
/// file's directory. Strips quotes, and treats backslashes as separators or shell escapes.
/// Returns nullopt if no candidate exists.
std::optional<Path> resolve_path(std::string_view path_text, const Path& referencing_file);

/// Hidden classes are omitted from console output, drawn images and JSON.
inline bool is_hidden_class(std::string_view class_name) { return class_name.starts_with("dont_show"); }

}  // namespace nightjar
