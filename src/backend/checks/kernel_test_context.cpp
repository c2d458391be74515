#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "backend/checks/kernel_checks.hpp"
#include "backend/reference/reference_backend.hpp"

namespace nightjar {

std::vector<float> KernelTestContext::make_random_values(Index count, float scale) {
  std::vector<float> values(count);
  const int level_count = tested_dtype_ == DataType::f16 ? 1 << 10 : 1 << 22;
  for (float& value : values)
    value = scale * static_cast<float>(random_.sample_index(2 * level_count - 1) - level_count + 1) /
            static_cast<float>(level_count);
  return values;
}

Tensor KernelTestContext::make_random_tensor(int batch_size, Shape shape, float scale, DataType dtype) {
  const bool is_slice = placement_ != TensorPlacement::dense;
  const bool is_misaligned =
      placement_ == TensorPlacement::misaligned && guarded_tensors_.size() % 2 == 0 && shape.c % 8 != 0;
  has_misaligned_tensor_ |= is_misaligned;
  const int channel_offset = is_misaligned ? 3 : is_slice ? 8 : 0;
  const int total_channel_count = is_slice ? round_up(channel_offset + shape.c + 1, 8) : shape.c;
  Tensor guarded{.dtype = dtype,
                 .n = batch_size + 1,  // the last image holds guard values
                 .h = shape.h,
                 .w = shape.w,
                 .c = total_channel_count,
                 .pixel_stride = total_channel_count};
  guarded.data =
      buffers_.emplace_back(backend_.allocate(guarded.get_pixel_count() * total_channel_count * get_dtype_size(dtype)))
          .get();
  if (dtype == DataType::u8) {
    std::vector<std::byte> bytes(guarded.get_pixel_count() * total_channel_count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_.sample_index(max_quantized_value + 1));
    backend_.upload(bytes, guarded.data);
  }
  for (int batch_index = 0; dtype != DataType::u8 && batch_index < guarded.n; ++batch_index) {
    const std::vector<float> chw_values = make_random_values(Index{total_channel_count} * shape.h * shape.w, scale);
    backend_.load_image(ImageView::from_chw(chw_values.data(), shape.w, shape.h, total_channel_count),
                        {.w = shape.w, .h = shape.h}, guarded.slice_batch(batch_index, 1));
  }
  const Tensor tensor = guarded.slice_batch(0, batch_size).slice_channels(channel_offset, shape.c);
  guarded_tensors_.emplace_back(tensor.data, guarded);
  return tensor;
}

void KernelTestContext::record_output(const Tensor& tensor) {
  const Tensor guarded =
      std::ranges::find(guarded_tensors_, tensor.data, [](const auto& entry) { return entry.first; })->second;
  RecordedOutput& output =
      outputs_.emplace_back(std::vector<float>(guarded.get_pixel_count() * guarded.c), tensor.dtype == DataType::u8);
  if (!output.is_quantized) return backend_.download_nchw(guarded, output.values);
  std::vector<std::uint8_t> bytes(output.values.size());
  backend_.download(guarded.data, std::as_writable_bytes(std::span(bytes)));
  output.values.assign_range(bytes);
}

void KernelTestContext::record_output(const float* device, Index count) {
  backend_.download(device, std::as_writable_bytes(std::span(outputs_.emplace_back(std::vector<float>(count)).values)));
}

double KernelTestContext::compute_error(const KernelTestContext& reference) const {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  double max_error = outputs_.empty() ? infinity : 0;
  for (const auto& [actual, expected] : std::views::zip(outputs_, reference.outputs_)) {
    if (actual.values.size() != expected.values.size()) return infinity;
    double max_magnitude = 1e-6;
    double max_difference = 0;
    Index mismatch_count = 0;
    for (const auto [a, b] : std::views::zip(actual.values, expected.values)) {
      if (!std::isfinite(a) || !std::isfinite(b)) return infinity;
      max_magnitude = std::max<double>(max_magnitude, std::abs(b));
      max_difference = std::max<double>(max_difference, std::abs(a - b));
      mismatch_count += a != b ? 1 : 0;
    }
    if (actual.is_quantized && max_difference <= 1 && mismatch_count <= std::ssize(actual.values) / 200) continue;
    max_error = std::max(max_error, max_difference / max_magnitude);
  }
  return max_error;
}

namespace {

/// Calls `get_backend` once per TensorPlacement.
double measure_max_error(const KernelCheck& check, const std::function<Backend&()>& get_backend) {
  const auto reference = make_reference_backend();
  double max_error = 0;
  for (const TensorPlacement placement :
       {TensorPlacement::dense, TensorPlacement::misaligned, TensorPlacement::aligned}) {
    Backend& backend = get_backend();
    KernelTestContext actual(backend, backend.get_dtype(), placement);
    KernelTestContext expected(*reference, backend.get_dtype(), placement);
    check.run(actual);
    check.run(expected);
    max_error = std::max(max_error, actual.compute_error(expected));
    if (placement == TensorPlacement::misaligned && !actual.has_misaligned_tensor()) break;
  }
  return max_error;
}

}  // namespace

double measure_kernel_error(const KernelCheck& check, Backend& backend) {
  if (check.needs_new_backend) throw Error("the kernel check '{}' needs a new backend", check.family);
  return measure_max_error(check, [&] -> Backend& { return backend; });
}

double KernelTester::measure_error(const KernelCheck& check) {
  if (!check.needs_new_backend) return measure_kernel_error(check, *backend_);
  std::unique_ptr<Backend> new_backend;
  return measure_max_error(check, [&] -> Backend& {
    new_backend = factory_.create();
    return *new_backend;
  });
}

double get_kernel_tolerance(DataType dtype) { return dtype == DataType::f32 ? 2e-5 : 2e-3; }

}  // namespace nightjar
