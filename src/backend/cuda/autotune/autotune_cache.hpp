#pragma once

#include <map>
#include <optional>
#include <string>

#include "backend/cuda/runtime/device_properties.hpp"
#include "base/files.hpp"

namespace nightjar::cuda {

/// Self-test and autotuning results for one combination of GPU, driver and build: which kernels passed, and which
/// configuration is fastest for each shape. If the file is missing, unwritable or of another version, the results are
/// recomputed.
class AutotuneCache {
 public:
  /// An in-memory cache with no file.
  AutotuneCache() = default;
  AutotuneCache(const DeviceProperties& device, const std::string& library_versions);

  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, const std::string& value);
  /// Entries stored after this call are not written to the file.
  void stop_saving() { path_.clear(); }
  [[nodiscard]] const Path& get_path() const { return path_; }

 private:
  void merge_file();

  Path path_;
  std::string header_;
  std::map<std::string, std::string> entries_;
};

}  // namespace nightjar::cuda
