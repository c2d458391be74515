#include "train/model_averager.hpp"

#include <algorithm>

namespace nightjar {

ModelAverager::ModelAverager(ProcessGroup& group, TrainingNetwork& network, Optimizer& optimizer, float rank_weight,
                             int fragment_count)
    : group_(group),
      network_(network),
      optimizer_(optimizer),
      rank_weight_(rank_weight),
      parameter_count_(network.get_graph().parameter_count),
      fragment_count_(std::min<Index>(fragment_count, parameter_count_)),
      base_(network.get_backend(), parameter_count_) {
  apply_op(AveragingOp::set_base, network_.get_parameters().data(), base_.data(), parameter_count_);
}

// A round sends one fragment of both the parameters and the momentum; synchronize_replicas() sends one full array.
std::size_t ModelAverager::get_transfer_capacity(const Graph& graph, int fragment_count) {
  return std::max<Index>(2 * ceil_div<Index>(graph.parameter_count, fragment_count), graph.parameter_count);
}

void ModelAverager::apply_op(AveragingOp op, float* values, float* base, Index element_count, Index transfer_offset) {
  network_.get_backend().apply_averaging(op, {.values = values,
                                              .base = base,
                                              .local = group_.get_all_reduce_input(transfer_offset),
                                              .reduced = group_.get_all_reduce_output(transfer_offset),
                                              .count = element_count,
                                              .weight = rank_weight_});
}

void ModelAverager::apply_to_fragment(AveragingOp op) {
  const OptimizerBuffers buffers = optimizer_.get_buffers();
  apply_op(op, buffers.parameters + fragment_begin_, base_.data() + fragment_begin_, fragment_size_);
  apply_op(op, buffers.momentum + fragment_begin_, nullptr, fragment_size_, fragment_size_);
}

void ModelAverager::start_round(int step_count, std::string message) {
  const Index fragment_index = step_count % fragment_count_;
  fragment_begin_ = parameter_count_ * fragment_index / fragment_count_;
  fragment_size_ = parameter_count_ * (fragment_index + 1) / fragment_count_ - fragment_begin_;
  apply_to_fragment(AveragingOp::pack);
  round_.emplace(group_.all_reduce_async(2 * fragment_size_, std::move(message)));
}

std::vector<std::string> ModelAverager::finish_round() {
  if (!round_) return {};
  std::vector<std::string> messages = round_->wait();
  round_.reset();
  apply_to_fragment(AveragingOp::merge);
  return messages;
}

void ModelAverager::average_array(float* values, float* base) {
  if (!values) return;
  apply_op(AveragingOp::pack, values, base, parameter_count_);
  group_.all_reduce_async(parameter_count_).wait();
  apply_op(AveragingOp::replace, values, base, parameter_count_);
}

void ModelAverager::synchronize_replicas() {
  const OptimizerBuffers buffers = optimizer_.get_buffers();
  average_array(buffers.parameters, base_.data());
  apply_op(AveragingOp::set_base, buffers.parameters, base_.data(), parameter_count_);
  average_array(buffers.momentum, nullptr);
  average_array(buffers.second_moment, nullptr);
  average_array(buffers.ema, base_.data());
}

std::vector<float*> ModelAverager::get_replica_arrays() {
  const OptimizerBuffers buffers = optimizer_.get_buffers();
  std::vector<float*> arrays{buffers.parameters, buffers.momentum, buffers.second_moment, buffers.ema};
  std::erase(arrays, nullptr);
  return arrays;
}

ReplicaStates ModelAverager::gather_replicas() {
  ReplicaStates states{.world_size = group_.get_world_size(), .base = base_.read()};
  std::vector<float> values(base_.size());
  for (int rank = 0; rank < group_.get_world_size(); ++rank)
    for (const float* array : get_replica_arrays()) {
      if (rank == group_.get_rank()) network_.get_backend().download(array, std::as_writable_bytes(std::span(values)));
      group_.broadcast(values, rank);
      if (group_.is_main_process()) states.arrays.append_range(values);
    }
  return states;
}

bool ModelAverager::scatter_replicas(const ReplicaStates& states) {
  const std::vector<float*> arrays = get_replica_arrays();
  const std::size_t element_count = base_.size();
  const bool is_compatible = states.world_size == group_.get_world_size() && states.base.size() == element_count &&
                             states.arrays.size() == group_.get_world_size() * arrays.size() * element_count;
  if (!group_.broadcast_value(is_compatible)) return false;
  std::vector<float> values = states.base;
  group_.broadcast(values);
  base_.write(values);
  std::size_t offset = 0;
  for (int rank = 0; rank < group_.get_world_size(); ++rank)
    for (float* array : arrays) {
      if (group_.is_main_process()) values.assign_range(std::span(states.arrays).subspan(offset, element_count));
      offset += element_count;
      group_.broadcast(values);
      if (rank == group_.get_rank()) network_.get_backend().upload(std::as_bytes(std::span(values)), array);
    }
  return true;
}

}  // namespace nightjar
