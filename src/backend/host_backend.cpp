#include "backend/host_backend.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/system.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {
namespace {

constexpr int rows_per_task = 16;

template <class T>
void resize_row_scalar(const ResizeRowParams row, int first_x) {
  const ImageView& image = row.image;
  const T* source = static_cast<const T*>(image.data) + row.y_coefficients.low_index * image.y_stride;
  for (Index x = first_x; x < std::ssize(row.x_coefficients); ++x)
    for (int c = 0; c < image.c; ++c)
      row.output[x * row.pixel_stride + c] =
          row.is_same_size ? normalize_pixel_value(source[x * image.x_stride + c * image.c_stride])
                           : sample_bilinear<T>(image, row.x_coefficients[x], row.y_coefficients, c);
}

void reject_loss_scaling(const LossScaler* loss_scaler) {
  if (loss_scaler) throw Error("loss scaling is not implemented on the CPU, so it cannot train with FP16 tensors");
}

/// `op` and the transfer type are template parameters, so that the compiler vectorizes the loop.
template <AveragingOp op, bool is_float>
void apply_averaging_range(AveragingBuffers buffers, Index begin, Index end) {
  buffers.local.is_float = buffers.reduced.is_float = is_float;
  for (Index i = begin; i < end; ++i) apply_averaging_op(op, buffers, i);
}

template <bool is_float>
auto select_averaging_loop(AveragingOp op) {
  switch (op) {
    case AveragingOp::set_base: return &apply_averaging_range<AveragingOp::set_base, is_float>;
    case AveragingOp::pack: return &apply_averaging_range<AveragingOp::pack, is_float>;
    case AveragingOp::merge: return &apply_averaging_range<AveragingOp::merge, is_float>;
    case AveragingOp::replace: return &apply_averaging_range<AveragingOp::replace, is_float>;
  }
  std::unreachable();
}

}  // namespace

std::size_t HostBackend::get_available_memory() { return os::get_available_memory(); }

Buffer HostBackend::allocate_host(std::size_t byte_count) {
  const std::size_t alignment = byte_count >= os::huge_page_bytes ? os::huge_page_bytes : 64;
  const std::size_t padded_size = round_up(byte_count + tail_padding_bytes, alignment);
  auto* memory = static_cast<std::byte*>(os::allocate_aligned(padded_size, alignment));
  if (!memory)
    throw Error("out of memory: could not allocate {} MiB; raise subdivisions, or lower width and height",
                padded_size >> 20);
  return {memory, os::free_aligned};
}

void HostBackend::upload(std::span<const std::byte> host, void* device) {
  std::ranges::copy(host, static_cast<std::byte*>(device));
}

void HostBackend::download(const void* device, std::span<std::byte> host) {
  std::copy_n(static_cast<const std::byte*>(device), host.size(), host.data());
}

void HostBackend::fill_zero(void* device, std::size_t byte_count) {
  std::fill_n(static_cast<std::byte*>(device), byte_count, std::byte{0});
}

void HostBackend::load_image(const ImageView& host_image, const Rect& content_rect, const Tensor& output) {
  const FloatTensor destination = output;
  const int left_crop = std::max(-content_rect.x, 0);
  x_coefficients_.resize(std::min(content_rect.w - left_crop, output.w));
  for (int x = 0; x < std::ssize(x_coefficients_); ++x)
    x_coefficients_[x] = LerpCoefficients::from_position(x + left_crop, host_image.w, content_rect.w);
  thread_pool_.run(ceil_div(output.h, rows_per_task), [&](int task_index, int /*thread_index*/) {
    for (int y = task_index * rows_per_task; y < std::min(output.h, (task_index + 1) * rows_per_task); ++y) {
      const bool is_padding_row = y < content_rect.y || y >= content_rect.y + content_rect.h;
      if (is_padding_row || content_rect.w < output.w)
        std::fill_n(destination.at(0, y, 0), (output.w - 1) * output.pixel_stride + output.c, letterbox_gray);
      if (is_padding_row) continue;
      const ResizeRowParams row{
          .image = host_image,
          .is_same_size = host_image.w == content_rect.w && host_image.h == content_rect.h && left_crop == 0,
          .y_coefficients = LerpCoefficients::from_position(y - content_rect.y, host_image.h, content_rect.h),
          .x_coefficients = x_coefficients_,
          .output = destination.at(0, y, content_rect.x + left_crop),
          .pixel_stride = output.pixel_stride};
      (host_image.is_float ? resize_row_scalar<float> : resize_row_scalar<std::uint8_t>)(row,
                                                                                         resize_leading_pixels(row));
    }
  });
}

void HostBackend::download_nchw(const Tensor& input, std::span<float> host_output) {
  constexpr int channels_per_block = 16;  // one cache line of each pixel
  const FloatTensor nhwc = input;
  const Index area = Index{input.h} * input.w;
  const int block_count = ceil_div(input.c, channels_per_block);
  thread_pool_.run(input.n * block_count, [&](int task_index, int /*thread_index*/) {
    const int batch_index = task_index / block_count;
    for (int c = task_index % block_count * channels_per_block;
         c < std::min(input.c, (task_index % block_count + 1) * channels_per_block); ++c) {
      float* plane = host_output.data() + (Index{batch_index} * input.c + c) * area;
      const float* source = nhwc.at(batch_index, 0, 0) + c;
      for (Index pixel_index = 0; pixel_index < area; ++pixel_index)
        plane[pixel_index] = source[pixel_index * input.pixel_stride];
    }
  });
}

void HostBackend::find_candidates(std::span<CandidateQuery> host_queries) {
  for (auto& [head, attribute_count, objectness_index, raw_threshold, prediction_indices, attributes] : host_queries) {
    prediction_indices.clear();
    attributes.clear();
    const FloatTensor logits = head;
    int prediction_index = 0;
    for (Index cell_index = 0; cell_index < head.get_pixel_count(); ++cell_index)
      for (int first_channel = 0; first_channel < head.c; first_channel += attribute_count, ++prediction_index) {
        const std::span raw(logits.at(cell_index) + first_channel, attribute_count);
        if (!(raw[objectness_index] > raw_threshold)) continue;
        prediction_indices.push_back(prediction_index);
        attributes.append_range(raw);
      }
  }
}

void HostBackend::conv_batch_norm_forward(const ConvGeometry& geometry, const float* weights,
                                          const BatchNormParams& norm, const Tensor& input,
                                          const Tensor& pre_activation, const Tensor& residual, const Tensor& output) {
  conv_forward(geometry, weights, input, pre_activation);
  batch_norm_forward(norm, pre_activation, output);
  if (residual) add_activate(output, residual, Activation::linear, output);
}

void HostBackend::compute_yolo_loss(const YoloLossParams& loss, const Tensor& input, const Tensor& grad_input,
                                    LossSums* loss_sums) {
  reject_loss_scaling(loss.loss_scaler);
  const FloatTensor logits = input;
  const FloatTensor grad_logits = grad_input;
  row_loss_sums_.resize(Index{input.n} * input.h);
  thread_pool_.run(input.n * input.h, [&](int row, int /*thread_index*/) {
    LossSums row_sums;
    for (int x = 0; x < input.w; ++x) {
      std::fill_n(grad_logits.at(Index{row} * input.w + x), grad_input.c, 0.F);
      for (int anchor_index = 0; anchor_index < loss.mask_size; ++anchor_index)
        row_sums += compute_prediction_loss(loss, logits, grad_logits, row / input.h, row % input.h, x, anchor_index,
                                            /*loss_scale=*/1);
    }
    row_loss_sums_[row] = row_sums;
  });
  std::fill_n(loss_sums, input.n, LossSums{});
  for (int row = 0; row < input.n * input.h; ++row) loss_sums[row / input.h] += row_loss_sums_[row];
}

void HostBackend::update_parameters(const OptimizerParams& params, const ParameterSegment* segments, int segment_count,
                                    const OptimizerBuffers& buffers) {
  reject_loss_scaling(buffers.loss_scaler);
  // Local copies cannot alias the buffers, which lets the compiler vectorize the loops.
  thread_pool_.run(segment_count, [&](int task_index, int /*thread_index*/) {
    const OptimizerParams local_params = params;
    const ParameterSegment segment = segments[task_index];
    const Index end = segment.offset + segment.count;
    if (buffers.second_moment) {
      for (Index i = segment.offset; i < end; ++i) apply_adam_update(local_params, segment, buffers, i);
    } else {
      for (Index i = segment.offset; i < end; ++i) apply_sgd_update(local_params, segment, buffers, i);
    }
    if (buffers.ema)
      for (Index i = segment.offset; i < end; ++i) apply_ema_update(local_params, buffers, i);
  });
}

void HostBackend::apply_averaging(AveragingOp op, const AveragingBuffers& buffers) {
  constexpr Index elements_per_task = 1 << 16;
  const auto loop = buffers.local.is_float ? select_averaging_loop<true>(op) : select_averaging_loop<false>(op);
  const auto task_count = static_cast<int>(ceil_div(buffers.count, elements_per_task));
  thread_pool_.run(task_count, [&](int task_index, int /*thread_index*/) {
    loop(buffers, task_index * elements_per_task, std::min(buffers.count, (task_index + 1) * elements_per_task));
  });
}

}  // namespace nightjar
