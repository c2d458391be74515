#pragma once

#include <optional>

#include "base/files.hpp"

namespace nightjar {

/// Returns the lowest CPU quota, rounded up to whole cores, of the cgroups listed in `membership_file` and their
/// ancestors under `mount_point`. Supports cgroup v1 and v2.
std::optional<int> read_cgroup_cpu_limit(const Path& membership_file, const Path& mount_point);
/// Returns the lowest memory limit of the same cgroups, in bytes.
std::optional<double> read_cgroup_memory_limit(const Path& membership_file, const Path& mount_point);

}  // namespace nightjar
