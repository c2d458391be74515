// Kernels for the YOLO loss, the optimizer and model averaging. The per-element math is shared with the CPU backend.

#include "backend/cuda/kernels/launch.cuh"
#include "ops/heads/heads.hpp"

namespace nightjar::cuda {
namespace {

/// `input` and `grad_input` are [N, H, W, anchors x attributes]. A thread handles one prediction at a time, and a block
/// writes one entry of partial_sums [N, blocks]. Grid: x splits the predictions, and y is the image.
NIGHTJAR_KERNEL(threads_per_block) yolo_loss_kernel(YoloLossParams loss, FloatTensor input, FloatTensor grad_input,
                                                    LossSums* partial_sums) {
  ptx::grid_dependency_wait();
  const int batch_index = static_cast<int>(ptx::get_block_index().y);
  const float loss_scale = loss.loss_scaler ? loss.loss_scaler->scale : 1;
  LossSums thread_sums;
  for_each_index(Index{input.h} * input.w * loss.mask_size, [&](Index index) {
    const int cell = static_cast<int>(index) / loss.mask_size;
    thread_sums += compute_prediction_loss(loss, input, grad_input, batch_index, cell / input.w, cell % input.w,
                                           static_cast<int>(index) % loss.mask_size, loss_scale);
  });
  auto* shared = static_cast<LossSums*>(ptx::get_shared_memory());
  shared[ptx::get_thread_index()] = thread_sums;
  for (int stride = threads_per_block / 2; stride > 0; stride /= 2) {
    ptx::sync_threads();
    if (ptx::get_thread_index() < stride) shared[ptx::get_thread_index()] += shared[ptx::get_thread_index() + stride];
  }
  if (ptx::get_thread_index() == 0)
    partial_sums[batch_index * ptx::get_grid_dim().x + ptx::get_block_index().x] = shared[0];
}

/// Reduces partial_sums [batch_size, block_count] to loss_sums [batch_size], with one thread per image.
NIGHTJAR_KERNEL(threads_per_block) loss_reduction_kernel(const LossSums* partial_sums, int block_count, int batch_size,
                                                         LossSums* loss_sums) {
  ptx::grid_dependency_wait();
  for_each_index(batch_size, [&](Index batch_index) {
    LossSums total;
    for (int block = 0; block < block_count; ++block) total += partial_sums[batch_index * block_count + block];
    loss_sums[batch_index] = total;
  });
}

/// Calls body(index) for this thread's parameters of `segment`. Each block processes one segment.
template <class Body>
NIGHTJAR_DEVICE void for_each_parameter(const ParameterSegment& segment, const Body& body) {
  for (int i = ptx::get_thread_index(); i < segment.count; i += threads_per_block) body(segment.offset + i);
}

/// One block per segment. Records in the loss scaler whether any gradient is infinite or NaN.
NIGHTJAR_KERNEL(threads_per_block) check_finite_kernel(const ParameterSegment* segments, OptimizerBuffers buffers) {
  ptx::grid_dependency_wait();
  bool all_finite = true;
  for_each_parameter(segments[ptx::get_block_index().x],
                     [&](Index i) { all_finite = all_finite && fabsf(buffers.grads[i]) < INFINITY; });
  if (!all_finite) ptx::atomic_add(&buffers.loss_scaler->overflow_count, 1);
}

/// One block per segment. Unscales the gradients and applies SGD or Adam, or zeroes them and skips that after an
/// overflow. Then updates the moving average of the weights.
NIGHTJAR_KERNEL(threads_per_block) optimizer_step_kernel(OptimizerParams optimizer, const ParameterSegment* segments,
                                                         OptimizerBuffers buffers) {
  ptx::grid_dependency_wait();
  const ParameterSegment segment = segments[ptx::get_block_index().x];
  const bool skip_step = buffers.loss_scaler && buffers.loss_scaler->overflow_count > 0;
  const float inverse_loss_scale = buffers.loss_scaler ? 1 / buffers.loss_scaler->scale : 1;
  for_each_parameter(segment, [&](Index i) {
    buffers.grads[i] = skip_step ? 0 : buffers.grads[i] * inverse_loss_scale;
    if (!skip_step && buffers.second_moment) apply_adam_update(optimizer, segment, buffers, i);
    if (!skip_step && !buffers.second_moment) apply_sgd_update(optimizer, segment, buffers, i);
    if (buffers.ema) apply_ema_update(optimizer, buffers, i);
  });
}

/// Runs in a single thread.
NIGHTJAR_KERNEL(32) update_loss_scale_kernel(LossScaler* loss_scaler) {
  ptx::grid_dependency_wait();
  loss_scaler->update_scale();
}

/// Elementwise over the flat buffers, in a grid-stride loop.
NIGHTJAR_KERNEL(threads_per_block) averaging_kernel(AveragingOp op, AveragingBuffers buffers) {
  ptx::grid_dependency_wait();
  for_each_index(buffers.count, [&](Index i) { apply_averaging_op(op, buffers, i); });
}

}  // namespace

void launch_yolo_loss(LaunchContext& context, const YoloLossParams& loss, const Tensor& input, const Tensor& grad_input,
                      LossSums* partial_sums, LossSums* loss_sums) {
  const int block_count = min(ceil_div(input.h * input.w * loss.mask_size, threads_per_block), int{max_loss_blocks});
  // Zero-fills grad_input.
  launch_add_activate(context, {}, {}, Activation::linear, grad_input);
  launch_kernel(context, "YOLO loss", yolo_loss_kernel,
                {.grid_dim = dim3(block_count, input.n), .shared_bytes = threads_per_block * sizeof(LossSums)}, loss,
                input, grad_input, partial_sums);
  launch_kernel(context, "YOLO loss reduction", loss_reduction_kernel, make_grid_stride_config(context, input.n),
                partial_sums, block_count, input.n, loss_sums);
}

void launch_optimizer_step(LaunchContext& context, const OptimizerParams& optimizer, const ParameterSegment* segments,
                           int segment_count, const OptimizerBuffers& buffers) {
  if (buffers.loss_scaler)
    launch_kernel(context, "overflow check", check_finite_kernel, {.grid_dim = dim3(segment_count)}, segments, buffers);
  launch_kernel(context, "optimizer step", optimizer_step_kernel, {.grid_dim = dim3(segment_count)}, optimizer,
                segments, buffers);
  if (buffers.loss_scaler)
    launch_kernel(context, "loss scaling", update_loss_scale_kernel, {.grid_dim = dim3(1), .thread_count = 1},
                  buffers.loss_scaler);
}

void launch_averaging_op(LaunchContext& context, AveragingOp op, const AveragingBuffers& buffers) {
  launch_kernel(context, "model averaging", averaging_kernel, make_grid_stride_config(context, buffers.count), op,
                buffers);
}

}  // namespace nightjar::cuda
