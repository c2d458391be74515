#include "data/directory_walk.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"

namespace nightjar {

std::vector<Path> list_files_recursively(const Path& root, const std::function<bool(const Path&)>& is_excluded) try {
  namespace fs = std::filesystem;
  std::vector<Path> file_paths;
  std::set<Path> visited_directories;                             // canonical paths
  std::set<std::pair<int, Path>> pending_directories{{0, root}};  // ordered by the number of links in the path
  while (!pending_directories.empty()) {
    const auto [link_count, directory] = pending_directories.extract(pending_directories.begin()).value();
    const Path canonical_directory = fs::canonical(directory);
    if (!visited_directories.insert(canonical_directory).second) continue;
    const auto is_link_to_ancestor = [&](const Path& link) {
      const Path target = fs::canonical(link);
      return std::ranges::mismatch(target, canonical_directory).in1 == target.end();
    };
    for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
      const Path& path = entry.path();
      if (const std::string name = path.filename().string(); name.starts_with('.') || name == "lost+found") continue;
      if (std::error_code ignored; !entry.is_directory(ignored)) {
        file_paths.push_back(path);
      } else if (!(entry.is_symlink() && is_link_to_ancestor(path)) && !(is_excluded && is_excluded(path))) {
        pending_directories.emplace(link_count + (entry.is_symlink() ? 1 : 0), path);
      }
    }
  }
  std::ranges::sort(file_paths);
  return file_paths;
} catch (const std::filesystem::filesystem_error& error) {
  throw Error("{}: cannot read this directory: {}", error.path1().string(), error.code().message());
}

}  // namespace nightjar
