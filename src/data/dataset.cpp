#include "data/dataset.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "base/plural.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "base/thread_pool.hpp"
#include "data/class_matcher.hpp"
#include "data/data_file.hpp"
#include "data/directory_walk.hpp"
#include "data/labels.hpp"
#include "image/image.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_path_length_shown = 300;

struct ListEntry {
  std::string path_text;
  int line_number = 0;
};

std::vector<ListEntry> read_list_entries(const Path& list_path) {
  std::vector<ListEntry> entries;
  if (std::error_code ignored; fs::is_directory(list_path, ignored)) {
    for (const Path& path : list_files_recursively(list_path))
      if (has_image_extension(path) || has_unsupported_image_extension(path))
        entries.push_back({.path_text = path.string()});
  } else {
    int line_number = 0;
    for (std::string& text : read_lines(list_path, max_list_bytes))
      if (++line_number; !text.empty()) entries.push_back({.path_text = std::move(text), .line_number = line_number});
  }
  if (entries.empty()) throw Error("{}: contains no images", list_path.string());
  return entries;
}

std::expected<Path, ValidationIssue> resolve_image_path(const ListEntry& entry, const Path& list_path) {
  if (auto path = resolve_path(entry.path_text, list_path); path && fs::is_regular_file(*path)) return *std::move(path);
  return std::unexpected(ValidationIssue{
      .kind = ValidationIssue::Kind::missing_image,
      .message =
          format_text("{}: cannot find the image '{}' relative to the working directory or to this file's directory",
                      Location{.file = list_path.string(), .line = entry.line_number}.to_string(),
                      entry.path_text.substr(0, max_path_length_shown))});
}

Labels validate_sample(const Path& image_path, const DatasetOptions& options) {
  try {
    check_image_file(image_path);
  } catch (const Error& error) {
    return {.issues = {{.kind = ValidationIssue::Kind::unreadable_image, .message = error.what()}}};
  }
  return options.classifier_labels.empty() ? read_image_labels(image_path, options.class_count) : Labels{};
}

/// Sets the class of each sample that has no issue yet, or adds an issue.
void infer_class_ids(Dataset& dataset, std::span<std::vector<ValidationIssue>> issues,
                     const std::vector<std::string>& labels, ThreadPool& pool) {
  const ClassMatcher matcher(labels, dataset.image_paths);
  pool.run(dataset.size(), [&](int i, int /*thread*/) {
    if (!issues[i].empty()) return;
    if (const auto class_id = matcher.infer_class(dataset.image_paths[i])) {
      dataset.class_ids[i] = *class_id;
    } else {
      issues[i].push_back(class_id.error());
    }
  });
}

void require_any_label_file(const Path& list_path, const Dataset& dataset,
                            std::span<const std::vector<ValidationIssue>> issues) {
  const auto is_unlabeled = [](const std::vector<ValidationIssue>& sample_issues) {
    return !sample_issues.empty() && sample_issues[0].kind == ValidationIssue::Kind::missing_label_file;
  };
  if (!std::ranges::all_of(issues, is_unlabeled)) return;
  std::vector<std::string> candidate_paths;
  for (const Path& path : get_label_path_candidates(dataset.image_paths[0])) candidate_paths.push_back(path.string());
  throw Error("{}: none of its images has a label file; for the first one, tried {:n:s}", list_path.string(),
              candidate_paths);
}

}  // namespace

bool has_image_extension(const Path& path) {
  static constexpr auto extensions =
      std::to_array<std::string_view>({".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".png", ".bmp", ".dib",
                                       ".ppm", ".pgm", ".pnm", ".gif", ".tif", ".tiff", ".webp"});
  return std::ranges::contains(extensions, to_lower(path.extension().string()));
}

bool has_unsupported_image_extension(const Path& path) {
  static constexpr auto extensions = std::to_array<std::string_view>(
      {".avif", ".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".jxr", ".tga", ".pcx", ".pbm",
       ".pam",  ".pfm",  ".qoi",  ".exr", ".psd", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"});
  return std::ranges::contains(extensions, to_lower(path.extension().string()));
}

std::vector<Path> read_image_list(const Path& list_path) {
  std::vector<Path> image_paths;
  for (const ListEntry& entry : read_list_entries(list_path)) {
    auto image_path = resolve_image_path(entry, list_path);
    if (!image_path) throw Error("{}", image_path.error().message);
    image_paths.push_back(*std::move(image_path));
  }
  return image_paths;
}

Dataset read_dataset(const Path& list_path, const DatasetOptions& options) {
  constexpr int progress_interval = 4096;
  const std::vector<ListEntry> entries = read_list_entries(list_path);
  const int sample_count = static_cast<int>(entries.size());
  Dataset unfiltered{.image_paths = std::vector<Path>(sample_count),
                     .targets = std::vector<std::vector<GroundTruth>>(sample_count),
                     .class_ids = std::vector<int>(sample_count)};
  std::vector<std::vector<ValidationIssue>> issues(sample_count);
  ThreadPool pool(options.thread_count);
  for (int chunk_start = 0; chunk_start < sample_count; chunk_start += progress_interval) {
    if (options.on_progress && chunk_start > 0) options.on_progress(chunk_start, sample_count);
    pool.run(std::min(progress_interval, sample_count - chunk_start), [&](int task_index, int /*thread*/) {
      const int i = chunk_start + task_index;
      auto image_path = resolve_image_path(entries[i], list_path);
      Labels labels = image_path ? validate_sample(*image_path, options) : Labels{.issues = {image_path.error()}};
      unfiltered.image_paths[i] = std::move(image_path).value_or(Path());
      unfiltered.targets[i] = std::move(labels.targets);
      issues[i] = std::move(labels.issues);
    });
  }
  if (!options.classifier_labels.empty()) infer_class_ids(unfiltered, issues, options.classifier_labels, pool);
  require_any_label_file(list_path, unfiltered, issues);
  report_validation_issues(list_path.string(), issues, options.skip_bad, options.warn);

  Dataset dataset;
  for (int i = 0; i < sample_count; ++i)
    if (has_fatal_issue(issues[i])) {
      dataset.skipped_indices.push_back(i);
    } else {
      dataset.image_paths.push_back(std::move(unfiltered.image_paths[i]));
      dataset.targets.push_back(std::move(unfiltered.targets[i]));
      if (!options.classifier_labels.empty()) dataset.class_ids.push_back(unfiltered.class_ids[i]);
    }
  if (dataset.size() == 0) throw Error("{}: none of its samples is usable", list_path.string());
  return dataset;
}

Dataset read_label_list(const Path& list_path, const DatasetOptions& options) {
  Dataset dataset;
  std::vector<std::vector<ValidationIssue>> issues;
  for (const auto& [path_text, line_number] : read_list_entries(list_path)) {
    const std::vector<Path> label_paths =
        find_label_files(unquote(path_text), [&](const Path& path) { return resolve_path(path.string(), list_path); });
    if (label_paths.empty())
      throw Error({.file = list_path.string(), .line = line_number}, "cannot find a label file for '{}'",
                  path_text.substr(0, max_path_length_shown));
    Labels labels = read_label_files(label_paths, options.class_count);
    dataset.image_paths.emplace_back(path_text);
    dataset.targets.push_back(std::move(labels.targets));
    issues.push_back(std::move(labels.issues));
  }
  report_validation_issues(list_path.string(), issues, options.skip_bad, options.warn);
  return dataset;
}

std::vector<int> count_examples_per_class(const Dataset& dataset, int class_count) {
  std::vector<int> counts(class_count);
  for (const GroundTruth& target : std::views::join(dataset.targets)) ++counts[target.class_id];
  for (const int class_id : dataset.class_ids) ++counts[class_id];
  return counts;
}

void warn_on_data_leakage(const Dataset& training, const Dataset& validation, const LogCallback& warn) {
  std::map<os::FileIdentity, const Path*> validation_paths;
  for (const Path& path : validation.image_paths)
    if (const auto identity = os::get_file_identity(path)) validation_paths.emplace(*identity, &path);
  int shared_count = 0;
  std::string example;
  for (const Path& path : training.image_paths) {
    const auto identity = os::get_file_identity(path);
    const auto entry = identity ? validation_paths.find(*identity) : validation_paths.end();
    if (entry == validation_paths.end() || shared_count++ > 0) continue;
    example = path.string() + (path == *entry->second ? "" : ", which is the same file as " + entry->second->string());
  }
  if (shared_count > 0)
    warn(format_text("{} also in the validation set, which inflates the metrics; the first is {}",
                     format_count(shared_count, "training image is", "training images are"), example));
}

}  // namespace nightjar
