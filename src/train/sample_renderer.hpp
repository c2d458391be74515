#pragma once

#include <optional>

#include "backend/tensor_io.hpp"
#include "data/image_cache.hpp"
#include "train/device_image_cache.hpp"

namespace nightjar {

/// Renders the data loader's samples into a tensor, and first moves their source images to the device.
class SampleRenderer {
 public:
  /// `device_cache` is empty if `tensor_io` reads host memory. `host_cache` frees the images that become resident.
  SampleRenderer(TensorIo& tensor_io, ImageCache& host_cache, std::optional<DeviceImageCache> device_cache)
      : tensor_io_(tensor_io), host_cache_(host_cache), device_cache_(std::move(device_cache)) {}

  /// `output` has one image for each sample.
  void render_samples(std::span<const PlannedSample> samples, const Tensor& output);

 private:
  TensorIo& tensor_io_;
  ImageCache& host_cache_;
  std::optional<DeviceImageCache> device_cache_;
};

}  // namespace nightjar
