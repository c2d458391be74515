#include "engine/execution_plan.hpp"

#include <functional>

#include "base/stopwatch.hpp"
#include "engine/executor.hpp"

namespace nightjar {

plan_ops::Operands PlannedOp::get_operands() const {
  plan_ops::Operands operands = std::visit([](const auto& typed_op) { return typed_op.get_operands(); }, op);
  std::erase_if(operands, [](const plan_ops::Operand& operand) { return !operand.ref; });
  return operands;
}

TensorRef ExecutionPlan::add_tensor(Shape shape, DataType dtype) {
  buffers_.push_back({.shape = shape, .dtype = dtype});
  return {.buffer_index = static_cast<int>(buffers_.size()) - 1, .channel_count = shape.c};
}

TensorRef ExecutionPlan::resolve_to_root(TensorRef ref) const {
  while (const TensorRef parent = get_buffer(ref).parent) ref = parent.slice(ref.first_channel, ref.channel_count);
  return ref;
}

std::vector<int> ExecutionPlan::count_readers() const {
  std::vector<int> reader_counts;
  reader_counts.reserve(buffers_.size());
  for (const PlannedBuffer& buffer : buffers_) reader_counts.push_back(buffer.is_output ? 1 : 0);
  for (const PlannedOp& op : ops_)
    for (const plan_ops::Operand& operand : op.get_operands())
      if (operand.is_read()) ++reader_counts[operand.ref.buffer_index];
  return reader_counts;
}

int ExecutionPlan::get_pixel_stride(const PlannedBuffer& buffer) const {
  return round_up(buffer.shape.c, ceil_div(options_.pixel_alignment, get_dtype_size(buffer.dtype)));
}

std::size_t ExecutionPlan::get_byte_count(const PlannedBuffer& buffer) const {
  return Index{batch_size_} * buffer.shape.h * buffer.shape.w * get_pixel_stride(buffer) * get_dtype_size(buffer.dtype);
}

Tensor ExecutionPlan::get_tensor(TensorRef ref) const {
  if (!ref) return {};
  ref = resolve_to_root(ref);
  const PlannedBuffer& buffer = get_buffer(ref);
  const Tensor whole_tensor{.data = memory_ ? memory_ + buffer.offset : nullptr,
                            .dtype = buffer.dtype,
                            .n = batch_size_,
                            .h = buffer.shape.h,
                            .w = buffer.shape.w,
                            .c = buffer.shape.c,
                            .pixel_stride = get_pixel_stride(buffer)};
  return whole_tensor.slice_channels(ref.first_channel, ref.channel_count);
}

void ExecutionPlan::run(Backend& backend, int first_op, int end_op, float candidate_threshold) {
  if (first_op == end_op) return;
  const auto enqueue_range = [&] { enqueue_plan_ops(*this, backend, first_op, end_op, candidate_threshold); };
  backend.launch_graph(captured_graphs_[{first_op, end_op}], std::cref(enqueue_range));
}

void ExecutionPlan::profile(Backend& backend, int first_op, int end_op, std::span<double> layer_seconds) const {
  backend.synchronize();
  for (int op_index = first_op; op_index < end_op; ++op_index) {
    const Stopwatch stopwatch;
    enqueue_plan_ops(*this, backend, op_index, op_index + 1, /*candidate_threshold=*/0);
    backend.synchronize();
    layer_seconds[ops_[op_index].layer] += stopwatch.get_elapsed_seconds();
  }
}

}  // namespace nightjar
