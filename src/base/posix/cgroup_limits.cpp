#include "base/posix/cgroup_limits.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "base/paths.hpp"
#include "base/text.hpp"

namespace nightjar {
namespace {

std::optional<double> read_core_limit(const Path& cgroup) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(join_path(cgroup, "cpu.max")) >> quota >> period)) {
    std::ifstream(join_path(cgroup, "cpu.cfs_quota_us")) >> quota;
    std::ifstream(join_path(cgroup, "cpu.cfs_period_us")) >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

std::optional<double> read_byte_limit(const Path& cgroup) {
  double limit = 0;
  if (std::ifstream(join_path(cgroup, "memory.max")) >> limit ||
      std::ifstream(join_path(cgroup, "memory.limit_in_bytes")) >> limit)
    return limit;
  return std::nullopt;
}

std::optional<double> find_min_limit(const Path& membership_file, const Path& mount_point, std::string_view controller,
                                     std::optional<double> (*read_limit)(const Path&)) {
  std::optional<double> min_limit;
  std::ifstream cgroups(membership_file);
  std::string hierarchy_id;
  std::string controllers;
  std::string cgroup_path;
  while (std::getline(cgroups, hierarchy_id, ':') && std::getline(cgroups, controllers, ':') &&
         std::getline(cgroups, cgroup_path)) {
    // The cgroup v2 entry has an empty controller list.
    if (!controllers.empty() && !std::ranges::contains(split(controllers, ","), controller)) continue;
    for (Path cgroup = Path(cgroup_path).relative_path();; cgroup = cgroup.parent_path()) {
      if (const auto limit = read_limit(join_path(join_path(mount_point, controllers), cgroup)))
        min_limit = std::min(*limit, min_limit.value_or(*limit));
      if (cgroup.empty()) break;
    }
  }
  return min_limit;
}

}  // namespace

std::optional<int> read_cgroup_cpu_limit(const Path& membership_file, const Path& mount_point) {
  return find_min_limit(membership_file, mount_point, "cpu", read_core_limit).transform([](double core_count) {
    return static_cast<int>(std::ceil(core_count));
  });
}

std::optional<double> read_cgroup_memory_limit(const Path& membership_file, const Path& mount_point) {
  return find_min_limit(membership_file, mount_point, "memory", read_byte_limit);
}

}  // namespace nightjar
