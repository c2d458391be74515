#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/files.hpp"
#include "data/import/split.hpp"

namespace nightjar {

/// Also true for image formats that cannot be decoded, so that a labeled image in one of them is reported.
bool is_image_name(const Path& path);
/// Converts the separators of a path that may have been written on Windows.
std::string to_generic_path(std::string_view path_text);
/// Returns false if `reference` has a directory, and the parent of `image_path` has another name.
bool has_stated_directory(std::string_view image_path, std::string_view reference);
/// The comparison is lexical, and both paths must be normalized.
bool is_under_directory(const Path& path, const Path& directory);

/// The files under a directory, with its images indexed by identity and by path suffix. All paths are absolute.
class FileIndex {
 public:
  struct ImageFile {
    std::string path;
    int id = 0;  // equal for all symbolic links to one file, and less than get_image_count()
  };

  /// `external_paths` are files outside `root` that are indexed too.
  explicit FileIndex(Path root, std::span<const Path> external_paths = {});

  [[nodiscard]] const Path& get_root() const { return root_; }
  /// Sorted by path, with one entry for each link to a file.
  [[nodiscard]] std::span<const ImageFile> get_images() const { return images_; }
  [[nodiscard]] int get_image_count() const { return static_cast<int>(image_ids_.size()); }
  /// Returns the sorted paths with `extension`, which is lowercase and matches in any letter case.
  [[nodiscard]] std::span<const Path> get_files(const std::string& extension) const;
  [[nodiscard]] std::vector<Path> find_directories(std::string_view path_suffix) const;
  /// Returns the split that the names of the file's directories give.
  [[nodiscard]] Split get_directory_split(std::string_view file_path) const;

  /// Returns the images that best match `reference`, a path or URL in `referencing_file`; several if it is ambiguous.
  /// The longest common path suffix decides, then the extension, the distance from `referencing_file` and the layout.
  [[nodiscard]] std::vector<const ImageFile*> find_images(std::string_view reference,
                                                          const Path& referencing_file) const;

 private:
  void assign_directory_splits();
  [[nodiscard]] std::span<const int> find_longest_suffix(std::string_view key, const std::string& extension) const;
  [[nodiscard]] std::span<const int> select_nearest(std::span<const int> candidates, std::string_view file_path) const;

  Path root_;
  std::vector<ImageFile> images_;
  std::unordered_map<std::string, int> image_ids_;  // by canonical path
  std::unordered_map<std::string, std::vector<int>>
      images_by_suffix_;  // ascending indices into images_; see make_suffix_key()
  std::set<std::string, std::less<>> image_directory_names_;
  std::map<std::string, std::vector<Path>> files_by_extension_;
  std::map<std::string, Split, std::less<>> directory_splits_;
};

/// Returns the directories of two files, without the leading and trailing components that they share.
std::pair<std::vector<std::string_view>, std::vector<std::string_view>> diff_directories(std::string_view path_a,
                                                                                         std::string_view path_b);

}  // namespace nightjar
