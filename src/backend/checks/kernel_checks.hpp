#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "base/random.hpp"

namespace nightjar {

/// Test tensors are dense, or are channel slices of wider tensors, as [route] creates. With `misaligned`, every other
/// tensor whose channel count is not a multiple of 8 also starts at an unaligned channel offset.
enum class TensorPlacement : std::uint8_t { dense, misaligned, aligned };

/// Creates seeded inputs on one backend, and records the outputs of its kernels for comparison.
class KernelTestContext {
 public:
  /// `tested_dtype` is the data type of the backend under test, even when `backend` is the reference.
  KernelTestContext(Backend& backend, DataType tested_dtype, TensorPlacement placement)
      : backend_(backend), tested_dtype_(tested_dtype), placement_(placement) {}

  [[nodiscard]] bool has_misaligned_tensor() const { return has_misaligned_tensor_; }
  [[nodiscard]] Backend& get_backend() const { return backend_; }
  Random& get_random() { return random_; }

  /// Random values in (-scale, scale) that use the full mantissa of `tested_dtype`. They are exactly representable in
  /// it if `scale` is a power of two.
  std::vector<float> make_random_values(Index count, float scale = 1);
  /// A tensor of such values, surrounded by random guard values that no kernel may change. A u8 tensor has
  /// random bytes.
  Tensor make_random_tensor(int batch_size, Shape shape, float scale = 1) {
    return make_random_tensor(batch_size, shape, scale, backend_.get_dtype());
  }
  Tensor make_random_tensor(int batch_size, Shape shape, float scale, DataType dtype);

  template <class T>
  T* upload_array(const std::vector<T>& host) {
    std::byte* device = buffers_.emplace_back(backend_.allocate(host.size() * sizeof(T))).get();
    backend_.upload(std::as_bytes(std::span(host)), device);
    return reinterpret_cast<T*>(device);
  }

  /// Records `tensor` together with its guard values.
  void record_output(const Tensor& tensor);
  void record_output(const float* device, Index count);
  void record_output(std::vector<float> host) { outputs_.push_back({.values = std::move(host)}); }

  /// The maximum absolute difference from `reference` over all recorded outputs, relative to the largest magnitude in
  /// the same reference output. Returns infinity for a non-finite value. A u8 output has no error if at most 0.5% of
  /// its elements differ, each by 1, since a value at a rounding boundary can go either way.
  [[nodiscard]] double compute_error(const KernelTestContext& reference) const;

 private:
  struct RecordedOutput {
    std::vector<float> values;
    bool is_quantized = false;
  };

  Backend& backend_;
  DataType tested_dtype_;
  TensorPlacement placement_;
  bool has_misaligned_tensor_ = false;
  Random random_{1};
  std::vector<Buffer> buffers_;
  std::vector<std::pair<void*, Tensor>> guarded_tensors_;  // (view's data, full allocation)
  std::vector<RecordedOutput> outputs_;
};

/// One test case that every backend must pass.
struct KernelCheck {
  std::string family, name;
  std::function<void(KernelTestContext&)> run;
  /// Whether it is part of the short validation that runs on a device's first use.
  bool is_quick = false;
  /// Whether the host backends lack the op or share its implementation with the reference, so it cannot fail on them.
  bool is_gpu_only = false;
  /// Whether it leaves state in the backend that would invalidate later checks.
  bool needs_new_backend = false;
  /// Whether it applies only to a backend that has Int8Kernels.
  bool needs_int8 = false;

  [[nodiscard]] bool is_convolution() const { return family.starts_with("convolution"); }
};

std::vector<KernelCheck> make_kernel_checks();

/// Runs `check` on `backend` and on the reference backend, with each TensorPlacement, and returns the maximum error.
/// check.needs_new_backend must be false.
double measure_kernel_error(const KernelCheck& check, Backend& backend);

/// Runs checks on the backends of one factory. The checks share one backend unless they need a new one.
class KernelTester {
 public:
  explicit KernelTester(BackendFactory factory) : factory_(std::move(factory)), backend_(factory_.create()) {}

  [[nodiscard]] DataType get_compute_dtype() const { return backend_->get_compute_dtype(); }
  /// Whether `check` tests code that is specific to this factory's backend.
  [[nodiscard]] bool is_applicable(const KernelCheck& check) const {
    return (!factory_.is_conv_variant || check.is_convolution()) && !(check.is_gpu_only && backend_->is_host()) &&
           (!check.needs_int8 || backend_->get_int8_kernels());
  }
  /// See measure_kernel_error().
  double measure_error(const KernelCheck& check);

 private:
  BackendFactory factory_;
  std::unique_ptr<Backend> backend_;
};

/// The maximum error that is attributable to rounding in `dtype`.
double get_kernel_tolerance(DataType dtype);

}  // namespace nightjar
