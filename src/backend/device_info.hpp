#pragma once

#include <string>

#include "backend/precision.hpp"

namespace nightjar {

/// The properties of a device.
class DeviceInfo {
 public:
  virtual ~DeviceInfo() = default;

  /// The device and precision, for the first log line.
  [[nodiscard]] virtual std::string get_description() const = 0;

  [[nodiscard]] virtual Precision get_precision() const = 0;
  [[nodiscard]] DataType get_dtype() const { return get_precision().storage_dtype; }
  [[nodiscard]] DataType get_compute_dtype() const { return get_precision().get_compute_dtype(); }
  /// The device's peak FLOP/s in get_precision().arithmetic.
  virtual double get_peak_flops() = 0;

  [[nodiscard]] virtual bool is_host() const { return false; }
  /// The driver's context handle (CUcontext), or null if the device has none.
  virtual void* get_native_context() { return nullptr; }
  /// Identifies a GPU across all nodes. Empty for the CPU.
  [[nodiscard]] virtual std::string get_device_uuid() const { return {}; }
};

}  // namespace nightjar
