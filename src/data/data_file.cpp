#include "data/data_file.hpp"

#include <algorithm>
#include <array>

#include "base/paths.hpp"
#include "base/plural.hpp"
#include "base/text.hpp"

namespace nightjar {
namespace {

/// The interpretations of a path with backslashes.
struct PathCandidates {
  std::string literal;
  std::string unescaped;  // shell escapes are removed, and the other backslashes are separators
  std::string windows;    // all backslashes are separators
};

PathCandidates get_path_candidates(std::string_view text) {
  PathCandidates candidates{.literal = std::string(text), .windows = std::string(text)};
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_escape =
        text[i] == '\\' && i + 1 < text.size() && std::string_view(" ()[]&'!,;").contains(text[i + 1]);
    if (!is_escape) candidates.unescaped += text[i] == '\\' ? '/' : text[i];
  }
  std::ranges::replace(candidates.windows, '\\', '/');
  return candidates;
}

bool is_in_run_directory(const Path& file) {
  std::error_code ignored;
  return std::filesystem::exists(join_path(file.parent_path(), train_command_file_name), ignored);
}

}  // namespace

DataFile::DataFile(const Path& path, const LogCallback& warn) : DataFile(read_lines(path), path, warn) {}

DataFile::DataFile(std::span<const std::string> lines, const Path& path, const LogCallback& warn)
    : entries_("", {.file = path.string()}) {
  int line_number = 0;
  for (const std::string& line : lines) {
    if (line.starts_with('['))
      throw Error("{}: this looks like a cfg file; the .data file comes before it on the command line", path.string());
    entries_.add_line(line, ++line_number, warn);
  }
  entries_.ignore_keys({"classes", "train", "valid", "test", "names", "backup", "saveweights", "savelast", "results",
                        "eval", "difficult", "map", "labels", "top", "recipe", "weights_names"});
  entries_.reject_unknown_keys();
}

Path DataFile::get_input_path(std::string_view key) {
  const std::string_view default_path = key == "train" ? "data/train.txt" : key == "names" ? "data/names.list" : "";
  const auto path_text = entries_.get_string(key);
  const Location location = entries_.get_location(key);
  if (auto path = resolve_path(path_text.value_or(std::string(default_path)), location.file)) return *std::move(path);
  if (!path_text) throw Error(location, "this command needs a line '{} = PATH'", key);
  throw Error(location, "cannot find '{}' relative to the working directory or to this file's directory", *path_text);
}

Path DataFile::get_output_directory(std::string_view key) {
  const PathCandidates candidates = get_path_candidates(entries_.get_string(key).value_or(std::string(key)));
  if (const Path file = entries_.get_location().file; contains(key) && is_in_run_directory(file))
    return join_path(file.parent_path(), candidates.unescaped);
  std::error_code ignored;
  for (const std::string& candidate : {candidates.literal, candidates.unescaped, candidates.windows})
    if (std::filesystem::is_directory(candidate, ignored)) return candidate;
  return candidates.literal.contains("\\ ") ? candidates.unescaped : candidates.windows;
}

std::vector<std::string> DataFile::read_class_names(int class_count) {
  if (const int declared_count = entries_.get_int("classes", class_count); declared_count != class_count)
    throw Error(entries_.get_location("classes"), "classes={} here, but the cfg has classes={}; they must be equal",
                declared_count, class_count);
  return read_names_file(get_names_path(), class_count);
}

Recipe DataFile::get_recipe() { return entries_.get_choice("recipe", "darknet", recipes); }

Path DataFile::get_names_path() {
  return get_input_path(contains("labels") && !contains("names") ? "labels" : "names");
}

std::vector<std::string> DataFile::read_classifier_labels(int class_count) {
  return read_names_file(contains("labels") ? get_input_path("labels") : get_names_path(), class_count);
}

std::vector<std::string> read_names_file(const Path& path, std::optional<int> class_count) {
  std::vector<std::string> lines = read_lines(path);
  for (int i = 0; i < std::ssize(lines); ++i)
    if (!decode_utf8(lines[i]))
      throw Error({.file = path.string(), .line = i + 1}, "this name is not UTF-8 text; save the file as UTF-8");
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  if (!class_count && std::ranges::contains(lines, ""))
    throw Error("{}: has a blank line among its names; remove it, or state the number of classes", path.string());
  if (!class_count) return lines;
  // Darknet's 21,842-class ImageNet lists are also used with its 1000-class models, whose classes come first.
  if (*class_count == 1000 && lines.size() == 21842) lines.resize(1000);
  // Darknet counts a blank line as a class, so blank lines are dropped only if the line count is not class_count.
  if (std::ssize(lines) != *class_count) std::erase(lines, "");
  if (std::ssize(lines) != *class_count)
    throw Error("{}: has {}, but the cfg has classes={}; give one name on each line", path.string(),
                format_count(lines.size(), "name"), *class_count);
  return lines;
}

std::optional<Path> resolve_path(std::string_view path_text, const Path& referencing_file) {
  const std::string unquoted(unquote(path_text));
  if (unquoted.empty()) return std::nullopt;
  std::error_code ignored;
  if (Path path = unquoted; std::filesystem::exists(path, ignored)) {
    if (path.is_absolute() || !is_in_run_directory(referencing_file)) return path;
    Path run_path = join_path(referencing_file.parent_path(), path);
    return std::filesystem::exists(run_path, ignored) ? run_path : path;
  }
  const PathCandidates candidates = get_path_candidates(unquoted);
  for (const std::string& candidate : {candidates.windows, candidates.unescaped})
    for (const Path& path : {Path(candidate), join_path(referencing_file.parent_path(), candidate)})
      if (std::filesystem::exists(path, ignored)) return path;
  return std::nullopt;
}

}  // namespace nightjar
