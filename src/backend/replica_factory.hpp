#pragma once

#include <memory>

#include "backend/conv_kernels.hpp"

namespace nightjar {

class Backend;

/// Lets several replicas of an inference network run concurrently on one device, with one copy of the packed weights.
class ReplicaFactory {
 public:
  virtual ~ReplicaFactory() = default;

  [[nodiscard]] virtual int get_thread_count() const = 0;
  /// Returns a backend with the same kernels and precision, and its own `thread_count` threads.
  [[nodiscard]] virtual std::unique_ptr<Backend> create_replica_backend(int thread_count) const = 0;
  /// Returns a convolution that runs on this backend and shares ownership of the weights of `conv`. This backend must
  /// be a replica of the one that created `conv`.
  virtual std::unique_ptr<InferenceConv> create_replica_conv(const InferenceConv& conv) = 0;
};

}  // namespace nightjar
