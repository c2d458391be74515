#include "engine/training_network.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/lowering.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {
namespace {

/// Running statistics average over about this many images. The momentum is clamped between Darknet's values for the GPU
/// (0.01) and the CPU (0.1).
constexpr float running_stats_image_count = 160;
/// For this many images, a [region] head also regresses its predictions toward their anchors, as in Darknet.
constexpr int region_warmup_image_count = 12800;

template <class T>
const T* upload_array(Backend& backend, std::vector<Buffer>& buffers, const std::vector<T>& host_values) {
  if (host_values.empty()) return nullptr;
  std::byte* device_data = buffers.emplace_back(backend.allocate(host_values.size() * sizeof(T))).get();
  backend.upload(std::as_bytes(std::span(host_values)), device_data);
  return reinterpret_cast<const T*>(device_data);
}

std::vector<TrainableConv> list_trainable_convs(const Graph& graph, const float* parameters) {
  std::vector<TrainableConv> convs;
  for (int layer = 0; layer < graph.size(); ++layer)
    if (const Conv* conv = graph.layers[layer].as<Conv>(); conv && conv->shared_layer_index < 0)
      convs.push_back({.geometry = conv->geometry,
                       .channel_count = graph.get_shape(graph.layers[layer].inputs[0]).c,
                       .filter_count = conv->filters,
                       .weights = parameters ? parameters + conv->offsets.weights : nullptr});
  return convs;
}

std::size_t compute_max_activation_bytes(const Graph& graph, Backend& backend, int batch_size,
                                         std::span<const Shape> other_sizes) {
  std::size_t bytes = build_unbound_training_plan(graph, backend, batch_size).activation_bytes;
  for (const Shape size : other_sizes) {
    const Graph resized_graph = graph.make_resized(size.w, size.h);
    bytes = std::max(bytes, build_unbound_training_plan(resized_graph, backend, batch_size).activation_bytes);
  }
  return bytes;
}

}  // namespace

std::size_t TrainingNetwork::estimate_memory_bytes(const Graph& graph, Backend& backend, int batch_size,
                                                   std::span<const Shape> other_sizes) {
  return compute_max_activation_bytes(graph, backend, batch_size, other_sizes) +
         get_max_workspace_bytes(graph, backend) +
         backend.get_packed_weight_bytes(list_trainable_convs(graph, nullptr)) +
         2 * sizeof(float) * graph.parameter_count;  // parameters and gradients
}

float HeadLoss::compute_reported_loss(const Layer& loss_layer) const {
  const auto* head = loss_layer.as<DetectionHead>();
  if (!head) return sums.score_grad_squares;
  return visit_head(head->params,
                    [&]<class Head>(Head /*head*/) { return Head::compute_reported_loss(head->params, sums); });
}

TrainingNetwork::TrainingNetwork(Graph graph, std::span<const float> parameters, std::shared_ptr<Backend> backend,
                                 int batch_size, std::span<const Shape> other_sizes, int replica_count)
    : graph_(std::move(graph)),
      backend_(std::move(backend)),
      batch_size_(batch_size),
      parameters_(*backend_, parameters),
      grads_(*backend_, parameters.size()),
      convs_(list_trainable_convs(graph_, parameters_.data())),
      seed_and_iteration_(*backend_, 2) {
  bindings_ = {.parameters = parameters_.data(),
               .grads = grads_.data(),
               .seed = seed_and_iteration_.data(),
               .batch_norm_momentum =
                   std::clamp(static_cast<float>(batch_size * replica_count) / running_stats_image_count, .01F, .1F)};
  for (const Layer& layer : graph_.layers) {
    const bool has_batch_norm = layer.as<BatchNorm>() || (layer.as<Conv>() && layer.as<Conv>()->batch_norm);
    if (has_batch_norm) auxiliary_buffers_.push_back(backend_->allocate(2 * sizeof(float) * layer.shape.c));
    bindings_.batch_statistics.push_back(has_batch_norm ? reinterpret_cast<float*>(auxiliary_buffers_.back().get())
                                                        : nullptr);
  }
  if (backend_->get_precision().uses_loss_scaling) loss_scaler_ = {*backend_, std::vector<LossScaler>(1)};
  bind_losses();

  backend_->reserve_workspace(get_max_workspace_bytes(graph_, *backend_));
  activation_bytes_ = compute_max_activation_bytes(graph_, *backend_, batch_size_, other_sizes);
  plan_ = build_training_plan(graph_, *backend_, bindings_, batch_size_);
  activation_memory_ = backend_->allocate(activation_bytes_);
  plan_.execution.bind_memory(activation_memory_.get());
  repack_weights_if_stale();
}

void TrainingNetwork::repack_weights_if_stale() {
  if (!std::exchange(weights_packed_, true)) backend_->repack_weights(convs_);
}

void TrainingNetwork::bind_losses() {
  const std::vector<int> loss_layers = graph_.get_loss_indices();
  if (loss_layers.empty()) return;
  const int max_target_count = graph_.get_loader_head().max_target_count;
  const std::size_t head_count = graph_.get_head_indices().size();
  if (head_count > 0) targets_ = {*backend_, batch_size_, max_target_count};
  if (head_count < loss_layers.size()) class_targets_ = {*backend_, batch_size_, max_target_count};
  bindings_.classifier_loss = {.targets = class_targets_.get_device_targets(),
                               .target_offsets = class_targets_.get_device_offsets(),
                               .loss_scaler = loss_scaler_.data()};
  loss_sums_ = {*backend_, loss_layers.size() * batch_size_};
  bindings_.loss_sums = loss_sums_.data();
  for (const int layer : graph_.get_head_indices()) {
    const DetectionHead& head = *graph_.layers[layer].as<DetectionHead>();
    bindings_.head_losses.push_back({.anchors = upload_array(*backend_, auxiliary_buffers_, head.anchors),
                                     .anchor_count = static_cast<int>(head.anchors.size()),
                                     .mask = upload_array(*backend_, auxiliary_buffers_, head.mask),
                                     .mask_size = static_cast<int>(head.mask.size()),
                                     .class_weights = upload_array(*backend_, auxiliary_buffers_, head.class_weights),
                                     .targets = targets_.get_device_targets(),
                                     .target_offsets = targets_.get_device_offsets(),
                                     .loss_scaler = loss_scaler_.data(),
                                     .iteration = seed_and_iteration_.data() + 1,
                                     .warmup_iterations = static_cast<std::uint32_t>(
                                         ceil_div(region_warmup_image_count, graph_.training_config.batch))});
  }
}

void TrainingNetwork::resize(int width, int height) {
  if (width == graph_.input_shape.w && height == graph_.input_shape.h) return;
  Graph graph = graph_.make_resized(width, height);
  TrainingPlan plan = build_training_plan(graph, *backend_, bindings_, batch_size_);
  if (plan.activation_bytes > activation_bytes_)
    throw Error("no memory was planned for training at {}x{}", width, height);
  plan.execution.bind_memory(activation_memory_.get());
  graph_ = std::move(graph);
  plan_ = std::move(plan);
}

void TrainingNetwork::set_input(int batch_index, const ImageView& image, std::span<const GroundTruth> targets,
                                std::span<const ClassTarget> class_targets) {
  backend_->load_image(image, {.w = graph_.input_shape.w, .h = graph_.input_shape.h},
                       get_input().slice_batch(batch_index, 1));
  set_targets(batch_index, targets, class_targets);
}

void TrainingNetwork::set_targets(int batch_index, std::span<const GroundTruth> targets,
                                  std::span<const ClassTarget> class_targets) {
  targets_.set_targets(batch_index, targets);
  class_targets_.set_targets(batch_index, class_targets);
}

void TrainingNetwork::forward(std::uint32_t seed, int iteration) {
  repack_weights_if_stale();
  seed_and_iteration_.write(std::array{seed, static_cast<std::uint32_t>(iteration)});
  targets_.upload();
  class_targets_.upload();
  plan_.execution.run(*backend_, 0, plan_.forward_op_count);
}

void TrainingNetwork::backward(int stop_layer) {
  int end_op = plan_.forward_op_count;
  while (end_op < plan_.execution.get_op_count() && plan_.execution.get_ops()[end_op].layer > stop_layer) ++end_op;
  plan_.execution.run(*backend_, plan_.forward_op_count, end_op);
}

PendingLosses TrainingNetwork::read_losses_async() const {
  return [this, wait_for_sums = loss_sums_.read_async()] {
    const std::vector<LossSums> sums = wait_for_sums();
    std::vector<HeadLoss> losses;
    for (const int layer : graph_.get_loss_indices()) {
      HeadLoss loss{.layer = layer};
      for (int batch_index = 0; batch_index < batch_size_; ++batch_index)
        loss.sums += sums[losses.size() * batch_size_ + batch_index];
      losses.push_back(loss);
    }
    return losses;
  };
}

void TrainingNetwork::profile(std::span<double> layer_seconds) {
  repack_weights_if_stale();
  plan_.execution.profile(*backend_, 0, plan_.execution.get_op_count(), layer_seconds);
}

std::vector<float> TrainingNetwork::read_output() {
  std::vector<float> values(batch_size_ * graph_.layers.back().shape.get_element_count());
  backend_->download_nchw(plan_.execution.get_tensor(plan_.output), values);
  return values;
}

void TrainingNetwork::set_grad_output(std::span<const float> nchw_values) {
  const Shape shape = graph_.layers.back().shape;
  for (int batch_index = 0; batch_index < batch_size_; ++batch_index)
    backend_->load_image(
        ImageView::from_chw(&nchw_values[batch_index * shape.get_element_count()], shape.w, shape.h, shape.c),
        {.w = shape.w, .h = shape.h}, plan_.execution.get_tensor(plan_.grad_output).slice_batch(batch_index, 1));
}

}  // namespace nightjar
