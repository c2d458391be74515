#include "data/import/file_index.hpp"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "data/data_file.hpp"
#include "data/dataset.hpp"
#include "data/directory_walk.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

/// More candidates than this are ambiguous. Ranking them for every reference would take quadratic time.
constexpr std::size_t max_ranked_candidates = 64;

/// Calls `visit(path, canonical_path)` for each regular file, except those of macOS metadata and earlier runs.
void for_each_file(const Path& root, const std::function<void(const Path&, const Path&)>& visit) {
  const auto is_excluded = [](const Path& directory) {
    std::error_code ignored;
    return directory.filename() == "__MACOSX" || fs::exists(directory / train_command_file_name, ignored);
  };
  Path directory;
  Path canonical_directory;
  for (const Path& path : list_files_recursively(root, is_excluded)) {
    if (path.parent_path() != directory) canonical_directory = fs::canonical(directory = path.parent_path());
    std::error_code ignored;
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (fs::is_regular_file(status)) {
      visit(path, canonical_directory / path.filename());
    } else if (fs::is_regular_file(path, ignored)) {
      visit(path, fs::canonical(path));
    }
  }
}

std::string_view get_directory_name(std::string_view path) { return path.substr(0, path.rfind('/')); }
std::string_view get_file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string get_parent_name(std::string_view path) { return to_lower(get_file_name(get_directory_name(path))); }

/// Returns `path` in lowercase, with percent escapes decoded, and without the extension of an image or label file.
std::string make_suffix_key(std::string_view path) {
  std::string key;
  for (std::size_t i = 0; i < path.size(); ++i) {
    unsigned char byte = path[i];
    if (unsigned char decoded = 0;
        byte == '%' && i + 2 < path.size() &&
        std::from_chars(&path[i + 1], &path[i + 2] + 1, decoded, 16).ptr == &path[i + 2] + 1) {
      byte = decoded;
      i += 2;
    }
    key += static_cast<char>(byte);
  }
  key = to_lower(to_generic_path(key));
  if (key.ends_with(".txt") || key.ends_with(".xml") || is_image_name(get_file_name(key))) key.erase(key.rfind('.'));
  return key;
}

/// Each image is indexed a second time, with this appended to its keys.
std::string make_extension_key(std::string_view path) { return "//" + to_lower(path.substr(path.rfind('.') + 1)); }

/// Returns the keys to try in order. The later ones undo what web tools add: a URL query, or Label Studio's hash.
std::vector<std::string> make_reference_keys(std::string_view reference) {
  std::vector keys{make_suffix_key(reference)};
  if (const std::size_t query = reference.find('?'); query != std::string_view::npos)
    keys.push_back(make_suffix_key(reference.substr(query).starts_with("?d=") ? reference.substr(query + 3)
                                                                              : reference.substr(0, query)));
  constexpr std::size_t hash_length = 8;
  const std::string key = keys.back();
  const std::size_t name_start = key.rfind('/') + 1;
  if (key.find_first_not_of("0123456789abcdef", name_start) == name_start + hash_length)
    for (const std::string_view separator : {"-", "__"})
      if (key.substr(name_start + hash_length).starts_with(separator))
        keys.push_back(std::string(key).erase(name_start, hash_length + separator.size()));
  return keys;
}

}  // namespace

bool is_image_name(const Path& path) { return has_image_extension(path) || has_unsupported_image_extension(path); }

std::string to_generic_path(std::string_view path_text) {
  std::string path(path_text);
  std::ranges::replace(path, '\\', '/');
  return path;
}

bool has_stated_directory(std::string_view image_path, std::string_view reference) {
  const std::string path = to_generic_path(reference);
  return !path.contains('/') || get_parent_name(path) == get_parent_name(image_path);
}

bool is_under_directory(const Path& path, const Path& directory) {
  return std::ranges::mismatch(path, directory).in2 == directory.end();
}

std::pair<std::vector<std::string_view>, std::vector<std::string_view>> diff_directories(std::string_view path_a,
                                                                                         std::string_view path_b) {
  std::vector a = split(path_a.substr(0, path_a.rfind('/') + 1), "/");
  std::vector b = split(path_b.substr(0, path_b.rfind('/') + 1), "/");
  const auto [a_end, b_end] = std::ranges::mismatch(a, b);
  a.erase(a.begin(), a_end);
  b.erase(b.begin(), b_end);
  for (; !a.empty() && !b.empty() && a.back() == b.back(); b.pop_back()) a.pop_back();
  return {a, b};
}

FileIndex::FileIndex(Path root, std::span<const Path> external_paths) : root_(std::move(root)) {
  const auto add_file = [&](const Path& path, const Path& canonical_path) {
    if (is_image_name(path))
      images_.emplace_back(path.generic_string(),
                           image_ids_.try_emplace(canonical_path.string(), get_image_count()).first->second);
    else
      files_by_extension_[to_lower(path.extension().string())].push_back(path);
  };
  for_each_file(root_, add_file);
  for (const Path& path : external_paths) add_file(path, fs::canonical(path));
  for (std::vector<Path>& paths : std::views::values(files_by_extension_)) {
    std::ranges::sort(paths, {}, &Path::native);
    paths.erase(std::ranges::unique(paths).begin(), paths.end());
  }
  std::ranges::sort(images_, {}, &ImageFile::path);
  images_.erase(std::ranges::unique(images_, {}, &ImageFile::path).begin(), images_.end());

  const std::string root_key = make_suffix_key(root_.generic_string() + "/");
  for (int i = 0; i < std::ssize(images_); ++i) {
    const std::string key = make_suffix_key(images_[i].path);
    const std::string extension = make_extension_key(images_[i].path);
    image_directory_names_.insert(get_parent_name(images_[i].path));
    for (std::size_t slash = key.starts_with(root_key) ? root_key.size() - 1 : key.find('/');
         slash != std::string::npos; slash = key.find('/', slash + 1))
      for (const std::string& suffix : {key.substr(slash + 1), key.substr(slash + 1) + extension})
        images_by_suffix_[suffix].push_back(i);
  }
  assign_directory_splits();
}

void FileIndex::assign_directory_splits() {
  const std::string prefix = (root_ / "").generic_string();
  const auto add_parents = [&](std::string_view path) {
    while ((path = get_directory_name(path)).starts_with(prefix) && !directory_splits_.contains(path))
      directory_splits_.emplace(path, Split::unassigned);
  };
  for (const ImageFile& image : images_) add_parents(image.path);
  for (const Path& path : files_by_extension_ | std::views::values | std::views::join)
    add_parents(path.generic_string());

  // "helmet_test" is a split beside "helmet_train", whereas "test tube" has no such sibling.
  std::map<std::pair<std::string_view, std::string>, std::set<Split>> sibling_splits;
  for (const std::string& directory : std::views::keys(directory_splits_))
    if (const SplitName name = parse_split_name(get_file_name(directory)); name.split != Split::unassigned)
      sibling_splits[{get_directory_name(directory), name.other_tokens}].insert(name.split);
  // The outermost split with a sibling decides, since val/train may be a class, and test/train a split of "test".
  std::set<std::string_view> decided;
  for (auto& [directory, dataset_split] : directory_splits_) {
    const std::string_view parent = get_directory_name(directory);
    const SplitName name = parse_split_name(get_file_name(directory));
    const bool has_sibling = name.split != Split::unassigned && sibling_splits[{parent, name.other_tokens}].size() > 1;
    dataset_split = get_directory_split(directory);
    if (has_sibling ? !decided.contains(parent) : dataset_split == Split::unassigned && name.other_tokens.empty())
      dataset_split = name.split;
    if (has_sibling || decided.contains(parent)) decided.insert(directory);
  }
}

std::span<const Path> FileIndex::get_files(const std::string& extension) const {
  const auto entry = files_by_extension_.find(extension);
  return entry == files_by_extension_.end() ? std::span<const Path>() : entry->second;
}

std::vector<Path> FileIndex::find_directories(std::string_view path_suffix) const {
  const std::string suffix = "/" + to_lower(path_suffix);
  std::vector<Path> directories;
  for (const std::string& directory : std::views::keys(directory_splits_))
    if (to_lower(directory).ends_with(suffix)) directories.emplace_back(directory);
  return directories;
}

Split FileIndex::get_directory_split(std::string_view file_path) const {
  const auto entry = directory_splits_.find(get_directory_name(file_path));
  return entry == directory_splits_.end() ? Split::unassigned : entry->second;
}

std::span<const int> FileIndex::find_longest_suffix(std::string_view key, const std::string& extension) const {
  std::span<const int> candidates;
  std::string suffix;
  for (const std::string& component :
       std::views::split(key, '/') | std::ranges::to<std::vector<std::string>>() | std::views::reverse) {
    if (component.empty() || component == ".") continue;
    suffix.insert(0, suffix.empty() ? component : component + "/");
    const auto entry = images_by_suffix_.find(suffix);
    if (entry == images_by_suffix_.end()) break;
    const auto exact_entry = images_by_suffix_.find(suffix + extension);
    candidates = (exact_entry != images_by_suffix_.end() ? exact_entry : entry)->second;
  }
  return candidates;
}

/// Returns the candidates under the deepest parent of `file_path` that has any. They are contiguous, as paths are
/// sorted.
std::span<const int> FileIndex::select_nearest(std::span<const int> candidates, std::string_view file_path) const {
  for (; candidates.size() > 1 && file_path.contains('/'); file_path = get_directory_name(file_path)) {
    const std::string_view prefix = file_path.substr(0, file_path.rfind('/') + 1);
    const auto nearest = std::ranges::equal_range(
        candidates, prefix, {}, [&](int i) { return std::string_view(images_[i].path).substr(0, prefix.size()); });
    if (!nearest.empty()) return {nearest.begin(), nearest.end()};
  }
  return candidates;
}

std::vector<const FileIndex::ImageFile*> FileIndex::find_images(std::string_view reference,
                                                                const Path& referencing_file) const {
  const std::string file_path = referencing_file.generic_string();
  const std::string path = to_generic_path(reference);
  std::span<const int> candidates;
  for (std::string& key : make_reference_keys(path)) {
    // The bare names in camera1.json refer to a directory camera1, if there is one.
    if (!key.contains('/') && referencing_file.extension() == ".json")
      key.insert(0, to_lower(referencing_file.stem().string()) + "/");
    if (candidates.empty()) candidates = select_nearest(find_longest_suffix(key, make_extension_key(path)), file_path);
  }
  if (candidates.empty()) return {};
  // If the dataset has a directory camera1 of images, camera2/7.jpg is not a substitute for camera1/7.jpg.
  if (get_directory_name(path) != get_directory_name(file_path) &&
      image_directory_names_.contains(get_parent_name(path)) &&
      !has_stated_directory(images_[candidates[0]].path, path))
    return {};
  if (candidates.size() == 1) return {&images_[candidates[0]]};

  // A path that exists is not ambiguous, even if it passes through a link that the index does not have.
  std::error_code ignored;
  if (const auto entry = image_ids_.find(fs::canonical(referencing_file.parent_path() / path, ignored).string());
      entry != image_ids_.end())
    for (const int i : candidates | std::views::take(max_ranked_candidates))
      if (images_[i].id == entry->second) return {&images_[i]};
  if (candidates.size() > max_ranked_candidates) return {&images_[candidates[0]], &images_[candidates[1]]};

  const Path name = get_file_name(path);
  Split file_split = parse_split_name(referencing_file.stem().string()).split;
  // The name of a per-image label file is that of its image, and says nothing about the split.
  if (file_split == Split::unassigned || referencing_file.stem() == name.stem())
    file_split = get_directory_split(file_path);
  const std::string stem_path = (referencing_file.parent_path() / referencing_file.stem() / "").generic_string();
  const auto get_rank = [&](const ImageFile& image) {
    const Path image_name = get_file_name(image.path);
    const auto [image_components, file_components] = diff_directories(image.path, stem_path);
    const auto is_conventional = [](std::string_view component) {
      return to_lower(component) == "images" || to_lower(component) == "jpegimages";
    };
    return std::tuple(get_directory_name(image.path) == get_directory_name(file_path),
                      get_directory_split(image.path) == file_split,
                      std::ranges::count_if(image_components,
                                            [&](auto part) { return std::ranges::contains(file_components, part); }) -
                          std::ssize(file_components),
                      image_name.stem() == name.stem(), std::ranges::any_of(image_components, is_conventional),
                      has_image_extension(image_name), -std::ssize(image_components));
  };
  std::vector<const ImageFile*> best;
  decltype(get_rank({})) best_rank;
  for (const int i : candidates) {
    const auto rank = get_rank(images_[i]);
    if (best.empty() || rank > best_rank) {
      best = {&images_[i]};
      best_rank = rank;
    } else if (rank == best_rank && !std::ranges::contains(best, images_[i].id, &ImageFile::id)) {
      best.push_back(&images_[i]);
    }
  }
  return best;
}

}  // namespace nightjar
