#include "data/import/split_hints.hpp"

#include <algorithm>
#include <ranges>

#include "base/text.hpp"
#include "data/data_file.hpp"
#include "data/import/readers.hpp"
#include "data/labels.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

Path to_normal_path(const Path& path) { return (fs::absolute(path) / "").lexically_normal().parent_path(); }

/// Returns an empty path if there is no such file or directory.
Path locate_config_path(const FileIndex& index, const UltralyticsConfig& config, const Path& config_path,
                        const std::string& path_text) {
  std::error_code ignored;
  const Path directory = config_path.parent_path();
  const std::string path = to_generic_path(path_text);
  const std::string joined_path = (Path(to_generic_path(config.dataset_root)) / path).generic_string();
  const auto is_inside = [&](const Path& candidate) {
    return is_under_directory(candidate, index.get_root()) && fs::exists(candidate, ignored);
  };
  if (const Path exact = to_normal_path(directory / joined_path); is_inside(exact)) return exact;
  const std::vector components = split(joined_path, "/");
  const auto get_suffix = [&](std::size_t length) {
    return std::span(components).last(length) | std::views::join_with('/') | std::ranges::to<std::string>();
  };
  for (std::size_t length = components.size(); length > 0; --length) {
    const std::string suffix = get_suffix(length);
    // "images" alone is not "valid/images", since it may hold every split.
    if (length == 1 && split(path, "/").size() > 1 &&
        parse_split_name(components.end()[-2]).split != Split::unassigned &&
        parse_split_name(suffix).split == Split::unassigned)
      break;
    for (const Path& base : {directory, index.get_root()})
      if (const Path candidate = to_normal_path(base / suffix); is_inside(candidate)) return candidate;
    if (const std::vector matches = index.find_directories(suffix); matches.size() == 1) return matches[0];
  }
  for (const std::string& candidate : {joined_path, path})
    if (fs::exists(directory / candidate, ignored)) return to_normal_path(directory / candidate);
  return {};
}

/// Removes a second column, which is a label file or the flag of a per-class list. Returns whether it was such a flag.
bool strip_second_column(std::string& line) {
  const std::size_t separator = line.find_last_of(" \t");
  if (separator == std::string::npos) return false;
  const std::string column = line.substr(separator + 1);
  const bool is_flag = column == "1" || column == "0" || column == "-1";
  if (is_flag || column.ends_with(".xml")) line = std::string(trim(line.substr(0, separator)));
  return is_flag;
}

SplitHint read_list_hint(const Path& path, Split dataset_split) {
  SplitHint hint{.split = dataset_split, .source_path = path};
  for (const std::string& line : read_lines(path, max_list_bytes))
    if (!line.empty()) hint.image_references.emplace_back(unquote(line));
  return hint;
}

}  // namespace

Path find_ultralytics_config(const FileIndex& index) {
  // The shallowest file is preferred, and then one with a conventional name.
  std::multimap<std::pair<std::ptrdiff_t, bool>, Path> paths;
  for (const char* extension : {".yaml", ".yml"})
    for (const Path& path : index.get_files(extension))
      if (read_ultralytics_config(path))
        paths.emplace(std::pair(std::ranges::distance(path), path.stem() != "data" && path.stem() != "dataset"), path);
  if (paths.empty()) return {};
  const auto& [best_rank, best_path] = *paths.begin();
  for (const auto& [rank, path] : paths)
    if (rank == best_rank && (path.parent_path() != best_path.parent_path() ||
                              read_ultralytics_config(path) != read_ultralytics_config(best_path)))
      throw Error("{} and {} each describe a dataset; give one of these files as the argument", best_path.string(),
                  path.string());
  return best_path;
}

std::vector<SplitHint> read_config_splits(const FileIndex& index, const UltralyticsConfig& config,
                                          const Path& config_path, const LogCallback& warn) {
  std::vector<SplitHint> hints;
  for (const auto& [dataset_split, path_texts] : config.split_paths)
    for (const std::string& path_text : path_texts) {
      const Path path = locate_config_path(index, config, config_path, path_text);
      if (path.empty()) {
        const std::string message =
            format_text("{}: cannot find '{}'{}, or a suffix of it in {}", config_path.string(), path_text,
                        config.dataset_root.empty() ? "" : format_text(" under 'path: {}'", config.dataset_root),
                        index.get_root().string());
        if (dataset_split == Split::train) throw Error("{}", message);
        warn(message);
      } else if (fs::is_directory(path)) {
        hints.push_back({.split = dataset_split, .source_path = config_path, .image_directory = path});
      } else {
        hints.push_back(read_list_hint(path, dataset_split));
      }
    }
  return hints;
}

std::vector<SplitHint> read_split_lists(const FileIndex& index, const LogCallback& warn) {
  std::vector<SplitHint> lists;
  std::vector<SplitHint> per_class_lists;
  for (const Path& path : index.get_files(".txt")) {
    const Split dataset_split = parse_split_name(path.stem().string()).split;
    // Also skips the label file of an image with such a name, and Pascal VOC's lists for tasks other than detection.
    if (dataset_split == Split::unassigned || !is_list_file(path) ||
        std::ranges::contains(std::array{"Layout", "Segmentation", "Action"}, path.parent_path().filename()))
      continue;
    SplitHint hint = read_list_hint(path, dataset_split);
    const auto has_image = [&](const std::string& line) { return !index.find_images(line, path).empty(); };
    bool is_per_class = false;
    for (std::string& line : hint.image_references)
      if (line.find_first_of(" \t") != std::string::npos && !has_image(line)) is_per_class |= strip_second_column(line);
    if (std::ranges::any_of(hint.image_references,
                            [&](const std::string& line) { return is_image_name(line) || has_image(line); }))
      (is_per_class ? per_class_lists : lists).push_back(std::move(hint));
    else if (parse_split_name(path.stem().string()).other_tokens.empty())
      warn(format_text("{}: names no image of the dataset, so it does not define a split; its first line is '{}'",
                       path.string(), hint.image_references[0].substr(0, 100)));
  }
  // VoTT writes only per-class lists.
  return lists.empty() ? per_class_lists : lists;
}

std::vector<Path> find_external_paths(const FileIndex& index, std::span<const SplitHint> hints) {
  std::vector<Path> paths;
  const auto add_image = [&](const Path& image_path) {
    paths.push_back(image_path);
    paths.append_range(find_label_files(image_path));
  };
  for (const SplitHint& hint : hints) {
    if (!hint.image_directory.empty() && !is_under_directory(hint.image_directory, index.get_root()))
      for (const FileIndex directory_index(hint.image_directory); const auto& image : directory_index.get_images())
        add_image(image.path);
    for (const std::string& reference : hint.image_references)
      if (is_image_name(reference) && index.find_images(reference, hint.source_path).empty())
        if (const std::optional<Path> path = resolve_path(reference, hint.source_path);
            path && fs::is_regular_file(*path))
          add_image(to_normal_path(*path));
  }
  return paths;
}

}  // namespace nightjar
