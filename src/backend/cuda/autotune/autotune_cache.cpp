#include "backend/cuda/autotune/autotune_cache.hpp"

#include <fstream>

#include "base/cache_directory.hpp"
#include "base/error.hpp"
#include "base/paths.hpp"
#include "cuda_digest.hpp"

namespace nightjar::cuda {
namespace {

constexpr int format_version = 1;

}  // namespace

AutotuneCache::AutotuneCache(const DeviceProperties& device, const std::string& library_versions)
    : header_(format_text("nightjar autotune cache {}: {}, sm_{}, code for sm_{}, driver {}, {}, build {}",
                          format_version, device.name, device.compute_capability, device.architecture,
                          device.driver_version, library_versions, NIGHTJAR_CUDA_DIGEST)) {
  if (get_cache_directory().empty()) return;
  path_ = join_path(get_cache_directory(), format_text("gpu-{:016x}.txt", std::hash<std::string>{}(header_)));
  merge_file();
}

void AutotuneCache::merge_file() {
  std::ifstream file(path_);
  std::string key;
  if (!std::getline(file, key) || key != header_) return;
  for (std::string value; std::getline(file, key, '\t') && std::getline(file, value);) entries_.try_emplace(key, value);
}

std::optional<std::string> AutotuneCache::find(const std::string& key) const {
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? std::nullopt : std::optional(entry->second);
}

void AutotuneCache::store(const std::string& key, const std::string& value) {
  entries_[key] = value;
  if (path_.empty()) return;
  merge_file();  // another network may have written to the file since it was read
  std::string text = header_ + "\n";
  for (const auto& [entry_key, entry_value] : entries_) text += format_text("{}\t{}\n", entry_key, entry_value);
  std::error_code ignored_error;
  std::filesystem::create_directories(path_.parent_path(), ignored_error);
  try {
    write_file(path_, text);
  } catch (const Error&) {
    path_.clear();
  }
}

}  // namespace nightjar::cuda
