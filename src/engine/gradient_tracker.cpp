#include "engine/gradient_tracker.hpp"

#include <algorithm>

namespace nightjar {

GradientTracker::GradientSlice GradientTracker::get_grad_slice(TensorRef activation) {
  const TensorRef root = plan_.resolve_to_root(activation);
  GradientBuffer& buffer = grad_buffers_[root.buffer_index];
  if (!buffer.grad) {
    const Shape shape = plan_.get_buffer(root).shape;
    buffer = {.grad = plan_.add_tensor(shape, plan_.get_buffer(root).dtype), .is_written = std::vector<char>(shape.c)};
  }
  return {.grad = buffer.grad.slice(root.first_channel, root.channel_count),
          .is_written = std::span(buffer.is_written).subspan(root.first_channel, root.channel_count)};
}

bool GradientTracker::has_grad(TensorRef activation) {
  return std::ranges::contains(get_grad_slice(activation).is_written, 1);
}

TensorRef GradientTracker::get_initialized_grad(int layer, TensorRef activation) {
  const auto [grad, is_written] = get_grad_slice(activation);
  for (auto unwritten_begin = std::ranges::find(is_written, 0); unwritten_begin != is_written.end();
       unwritten_begin = std::ranges::find(is_written, 0)) {
    const auto unwritten_end = std::find(unwritten_begin, is_written.end(), 1);
    const TensorRef unwritten = grad.slice(static_cast<int>(unwritten_begin - is_written.begin()),
                                           static_cast<int>(unwritten_end - unwritten_begin));
    // An AddActivate without inputs writes zeros.
    plan_.add_op(layer, plan_ops::AddActivate{.output = unwritten});
    std::fill(unwritten_begin, unwritten_end, 1);
  }
  return grad;
}

GradientTracker::WriteTarget GradientTracker::get_write_target(int layer, TensorRef activation) {
  if (has_grad(activation))
    return {.grad = get_initialized_grad(layer, activation), .write_mode = WriteMode::accumulate};
  const auto [grad, is_written] = get_grad_slice(activation);
  std::ranges::fill(is_written, 1);
  return {.grad = grad, .write_mode = WriteMode::overwrite};
}

void GradientTracker::accumulate_grad(int layer, TensorRef source_grad, TensorRef activation) {
  const auto [grad, write_mode] = get_write_target(layer, activation);
  const TensorRef previous_grad = write_mode == WriteMode::accumulate ? grad : TensorRef{};
  plan_.add_op(layer, plan_ops::AddActivate{.a = source_grad, .b = previous_grad, .output = grad});
}

bool GradientTracker::alias_grad(TensorRef source_grad, TensorRef activation) {
  const TensorRef root = plan_.resolve_to_root(activation);
  if (grad_buffers_.contains(root.buffer_index) || root.channel_count != plan_.get_buffer(root).shape.c ||
      plan_.get_tensor(source_grad).dtype != plan_.get_tensor(root).dtype)
    return false;
  grad_buffers_[root.buffer_index] = {.grad = source_grad, .is_written = std::vector<char>(root.channel_count, 1)};
  return true;
}

}  // namespace nightjar
