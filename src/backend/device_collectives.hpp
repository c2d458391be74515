#pragma once

#include <memory>

#include "backend/device_group.hpp"

namespace nightjar {

/// Access to device-to-device collectives, which are optional.
class DeviceCollectives {
 public:
  virtual ~DeviceCollectives() = default;

  [[nodiscard]] virtual bool can_join_group() const { return false; }
  /// Collective: every rank must call it, each with a distinct device. The group must not outlive the backend.
  virtual std::unique_ptr<DeviceGroup> join_group(const GroupRequest& /*request*/) { return nullptr; }
};

}  // namespace nightjar
