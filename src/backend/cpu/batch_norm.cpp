// Training-time batch norm, bias and activation on NHWC tensors. Forward and backward each read their tensors twice:
// once for the per-channel reduction, and once to write the result.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/batch_norm.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// Views two tensors of the same shape as rows, partitioned among tasks. If both are contiguous, a row holds several
/// pixels, which fills the vectors for any channel count and gives independent accumulators.
class RowPartition {
 public:
  RowPartition(CpuContext& context, const FloatTensor& a, const FloatTensor& b)
      : channel_count_(a.c), pixel_count_(a.get_pixel_count()) {
    if (a.pixel_stride == a.c && b.pixel_stride == b.c)
      while (pixel_count_ % (Index{2} * pixels_per_row_) == 0 &&
             (get_row_width() < 8 * lane_count || (get_row_width() % lane_count != 0 && get_row_width() < 2048)))
        pixels_per_row_ *= 2;
    row_count_ = pixel_count_ / pixels_per_row_;
    task_count_ = context.choose_task_count(row_count_, pixel_count_ * channel_count_);
    partial_sums_ = context.get_workspace(Index{coefficient_count + 2 * task_count_} * get_padded_width()) +
                    Index{coefficient_count} * get_padded_width();
  }

  static constexpr int coefficient_count = 5;  // the values of enum Coefficient

  [[nodiscard]] int get_row_width() const { return pixels_per_row_ * channel_count_; }
  [[nodiscard]] int get_task_count() const { return task_count_; }
  [[nodiscard]] Range get_task_rows(int task) const { return Range::get_partition(row_count_, task_count_, task); }
  [[nodiscard]] Index get_row_stride(const FloatTensor& tensor) const {
    return Index{tensor.pixel_stride} * pixels_per_row_;
  }
  [[nodiscard]] double get_pixel_count() const { return static_cast<double>(pixel_count_); }

  /// A per-channel coefficient array, tiled to the row width.
  [[nodiscard]] float* get_coefficients(int coefficient_index) const {
    return partial_sums_ - Index{coefficient_index + 1} * get_padded_width();
  }
  void set_coefficient(int coefficient_index, int channel, float value) const {
    for (int i = channel; i < get_row_width(); i += channel_count_) get_coefficients(coefficient_index)[i] = value;
  }

  /// Computes one task's part of two per-channel sums. accumulate_rows(rows, column, first_sum, second_sum) adds to one
  /// vector of each. Task 0 takes the last rows, which the previous op left in the cache.
  template <class AccumulateRows>
  HWY_INLINE void accumulate(int task, const AccumulateRows& accumulate_rows) const {
    // Two-level summation limits FP32 rounding error: chunk_rows rows in registers, then the task's partial sums.
    constexpr Index chunk_rows = 16;
    float* first_sums = partial_sums_ + Index{2} * task * get_padded_width();
    float* second_sums = first_sums + get_padded_width();
    std::fill_n(first_sums, 2 * get_padded_width(), 0.F);
    const Range rows = get_task_rows(task_count_ - 1 - task);
    const int row_width = get_row_width();
    for (Index begin = rows.begin; begin < rows.end; begin += chunk_rows) {
      const Index end = std::min(rows.end, begin + chunk_rows);
      for (int c = 0; c < row_width; c += lane_count) {
        Vec first_sum = zeros();
        Vec second_sum = zeros();
        accumulate_rows(Range{.begin = begin, .end = end}, c, first_sum, second_sum);
        store(load(first_sums + c) + first_sum, first_sums + c);
        store(load(second_sums + c) + second_sum, second_sums + c);
      }
    }
  }

  /// Reduces sum `sum_index` (0 or 1) of `channel` over all tasks.
  [[nodiscard]] double reduce_channel(int sum_index, int channel) const {
    double sum = 0;
    for (int task = 0; task < task_count_; ++task)
      for (int i = channel; i < get_row_width(); i += channel_count_)
        sum += partial_sums_[Index{2 * task + sum_index} * get_padded_width() + i];
    return sum;
  }

 private:
  [[nodiscard]] int get_padded_width() const { return round_up(get_row_width(), cache_line_floats); }

  int channel_count_, pixels_per_row_ = 1, task_count_ = 0;
  Index pixel_count_, row_count_ = 0;
  float* partial_sums_ = nullptr;
};

// The activation's input is (x - mean) * gain + bias. With grad as the gradient of that input,
// grad_x = gain * (grad - grad_mean - (x - mean) * grad_projection).
enum Coefficient : std::uint8_t { means, gains, biases, grad_means, grad_projections };

void set_coefficients(const RowPartition& partition, const BatchNormParams& norm, int channel_count) {
  for (int c = 0; c < channel_count; ++c) {
    const ChannelBatchNorm channel_norm(norm, c, channel_count);
    partition.set_coefficient(means, c, channel_norm.mean);
    partition.set_coefficient(gains, c, channel_norm.inv_std * channel_norm.scale);
    partition.set_coefficient(biases, c, channel_norm.bias);
  }
}

void compute_batch_statistics(CpuContext& context, const RowPartition& partition, const BatchNormParams& norm,
                              const FloatTensor& pre_activation) {
  const float* data = pre_activation.at(0);
  // The center pixel of the first image is the shift of Moments: an estimate of each channel's mean.
  const float* shifts =
      pre_activation.at(pre_activation.get_pixel_index(0, pre_activation.h / 2, pre_activation.w / 2));
  for (int c = 0; c < pre_activation.c; ++c) partition.set_coefficient(means, c, shifts[c]);
  const Index row_stride = partition.get_row_stride(pre_activation);
  context.parallel_for(partition.get_task_count(), [&](int task) {
    partition.accumulate(task, [&](Range chunk, int c, Vec& sum, Vec& sum_of_squares) {
      const Vec shift = load(partition.get_coefficients(means) + c);
      for (Index row = chunk.begin; row < chunk.end; ++row) {
        const Vec value = load(data + row * row_stride + c) - shift;
        sum += value;
        sum_of_squares = hn::MulAdd(value, value, sum_of_squares);
      }
    });
  });
  for (int c = 0; c < pre_activation.c; ++c)
    update_statistics(norm, c, pre_activation.c,
                      Moments(shifts[c], partition.reduce_channel(0, c) / partition.get_pixel_count(),
                              partition.reduce_channel(1, c) / partition.get_pixel_count()),
                      static_cast<float>(partition.get_pixel_count()));
}

}  // namespace

void batch_norm_forward(CpuContext& context, const BatchNormParams& norm, const FloatTensor& pre_activation,
                        const FloatTensor& output) {
  const RowPartition partition(context, pre_activation, output);
  if (norm.batch_statistics) compute_batch_statistics(context, partition, norm, pre_activation);
  set_coefficients(partition, norm, pre_activation.c);
  context.parallel_for(partition.get_task_count(), [&](int task) {
    dispatch_activation(norm.activation, [&](auto vector_activation) {
      const float* mean = partition.get_coefficients(means);
      const float* gain = partition.get_coefficients(gains);
      const float* bias = partition.get_coefficients(biases);
      const int row_width = partition.get_row_width();
      const Range task_rows = partition.get_task_rows(task);
      for (Index row = task_rows.begin; row < task_rows.end; ++row) {
        const float* src = pre_activation.at(0) + row * partition.get_row_stride(pre_activation);
        float* dst = output.at(0) + row * partition.get_row_stride(output);
        for (int c = 0; c < row_width; c += lane_count)
          store(vector_activation.compute_value(
                    hn::MulAdd(load(src + c) - load(mean + c), load(gain + c), load(bias + c))),
                dst + c, row_width - c);
      }
    });
  });
}

void batch_norm_backward(CpuContext& context, const BatchNormParams& norm, const FloatTensor& grad_output,
                         const FloatTensor& pre_activation) {
  const RowPartition partition(context, pre_activation, grad_output);
  set_coefficients(partition, norm, pre_activation.c);
  const float* mean = partition.get_coefficients(means);
  const float* gain = partition.get_coefficients(gains);
  const float* bias = partition.get_coefficients(biases);
  float* values = pre_activation.at(0);
  const float* grads = grad_output.at(0);
  const Index value_stride = partition.get_row_stride(pre_activation);
  const Index grad_stride = partition.get_row_stride(grad_output);

  context.parallel_for(partition.get_task_count(), [&](int task) {
    dispatch_activation(norm.activation, [&](auto vector_activation) {
      partition.accumulate(task, [&](Range chunk, int c, Vec& grad_sum, Vec& grad_dot_centered) {
        for (Index row = chunk.begin; row < chunk.end; ++row) {
          const Vec centered = load(values + row * value_stride + c) - load(mean + c);
          const Vec grad = load(grads + row * grad_stride + c) *
                           vector_activation.compute_derivative(hn::MulAdd(centered, load(gain + c), load(bias + c)));
          grad_sum += grad;
          grad_dot_centered = hn::MulAdd(grad, centered, grad_dot_centered);
        }
      });
    });
  });
  for (int c = 0; c < pre_activation.c; ++c) {
    const float inv_std = ChannelBatchNorm(norm, c, pre_activation.c).inv_std;
    const BatchNormGradMeans correction = accumulate_parameter_grads(
        norm, c, partition.reduce_channel(0, c), partition.reduce_channel(1, c) * inv_std, partition.get_pixel_count());
    partition.set_coefficient(grad_means, c, correction.mean_dy);
    partition.set_coefficient(grad_projections, c, correction.mean_dy_x_hat * inv_std);
  }

  context.parallel_for(partition.get_task_count(), [&](int task) {
    dispatch_activation(norm.activation, [=, &partition](auto vector_activation) {
      const float* grad_mean = partition.get_coefficients(grad_means);
      const float* grad_projection = partition.get_coefficients(grad_projections);
      const int row_width = partition.get_row_width();
      const Range task_rows = partition.get_task_rows(task);
      for (Index row = task_rows.begin; row < task_rows.end; ++row)
        for (int c = 0; c < row_width; c += lane_count) {
          float* value = values + row * value_stride + c;
          const Vec centered = load(value, row_width - c) - load(mean + c);
          const Vec grad = load(grads + row * grad_stride + c) *
                           vector_activation.compute_derivative(hn::MulAdd(centered, load(gain + c), load(bias + c)));
          store(load(gain + c) * hn::NegMulAdd(centered, load(grad_projection + c), grad - load(grad_mean + c)), value,
                row_width - c);
        }
    });
  });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
