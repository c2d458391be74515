#include "train/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace nightjar {
namespace {

/// A segment is the backend's unit of parallel work, so longer parameter arrays are split.
constexpr Index max_segment_length = 8192;

/// The typical magnitude of a bias or a batch-norm scale.
constexpr float bias_step_scale = .3F;

/// Returns the RMS of a layer's weights, or 1 / sqrt(fan-in) if that is larger. Batch norm makes a layer invariant to
/// the scale of its weights, so that scale differs widely between pretrained networks, and between their layers.
float compute_weight_step_scale(const ParameterOffsets& offsets, std::span<const float> parameters) {
  if (offsets.weight_count == 0) return 1;
  double square_sum = 0;
  for (const double weight : parameters.subspan(offsets.weights, offsets.weight_count)) square_sum += weight * weight;
  return static_cast<float>(std::sqrt(std::max(square_sum, static_cast<double>(offsets.bias_count)) /
                                      static_cast<double>(offsets.weight_count)));
}

std::vector<ParameterSegment> make_trainable_segments(const TrainingNetwork& network) {
  const Graph& graph = network.get_graph();
  const bool has_relative_steps = graph.training_config.optimizer.has_relative_steps;
  const std::vector<float> parameters = has_relative_steps ? network.get_parameters().read() : std::vector<float>();
  std::vector<ParameterSegment> segments;
  int last_bn_only_layer = -1;
  for (int layer_index = 0; layer_index < graph.size(); ++layer_index)
    if (graph.layers[layer_index].options.train_only_bn) last_bn_only_layer = layer_index;
  for (int layer_index = graph.find_last_frozen_layer() + 1; layer_index < graph.size(); ++layer_index) {
    const ParameterOffsets* offsets = graph.find_parameter_offsets(layer_index);
    if (!offsets) continue;
    const LayerOptions& layer_options = graph.layers[layer_index].options;
    const auto add_segments = [&](Index begin, Index count, bool is_weight) {
      const bool is_frozen = layer_options.onlyforward || (is_weight && layer_index <= last_bn_only_layer);
      const float step_scale = !has_relative_steps ? 1
                               : is_weight         ? compute_weight_step_scale(*offsets, parameters)
                                                   : bias_step_scale;
      for (const Index end = begin + count; begin < end; begin += max_segment_length)
        segments.push_back(
            {.offset = begin,
             .count = static_cast<int>(std::min(max_segment_length, end - begin)),
             .lr_scale = is_frozen ? 0 : layer_options.learning_rate,
             .step_scale = step_scale,
             .is_weight = is_weight,
             .clip_value = is_weight && layer_options.clip > 0 ? layer_options.clip : INFINITY,
             .first_iteration = static_cast<int>(std::min<Index>(
                 Index{layer_options.burnin_update} * graph.training_config.lr_schedule.burn_in, Section::no_limit))});
    };
    add_segments(offsets->biases, offsets->bias_count, /*is_weight=*/false);
    add_segments(offsets->scales, offsets->norm_channel_count, /*is_weight=*/false);
    add_segments(offsets->weights, offsets->weight_count, /*is_weight=*/true);
    // The running statistics have no gradient, so AdamW leaves them unchanged, and only their EMA is updated.
    if (graph.training_config.optimizer.has_polynomial_ema)
      for (const Index offset : {offsets->running_mean, offsets->running_var})
        add_segments(offset, offsets->norm_channel_count, /*is_weight=*/false);
  }
  return segments;
}

}  // namespace

Optimizer::Optimizer(TrainingNetwork& network, int batch_size, int shard_size, int iterations_per_step)
    : network_(network),
      options_(network.get_graph().training_config.optimizer),
      batch_size_(batch_size),
      shard_size_(shard_size),
      iterations_per_step_(iterations_per_step),
      max_batches_(network.get_graph().training_config.lr_schedule.max_batches),
      host_segments_(make_trainable_segments(network)),
      segments_(network.get_backend(), host_segments_),
      momentum_(network.get_backend(), network.get_parameters().size()),
      second_moment_(network.get_backend(), options_.adam ? momentum_.size() : 0),
      ema_(network.get_backend(), options_.uses_ema() ? momentum_.size() : 0) {}

std::size_t Optimizer::get_memory_bytes(const Graph& graph) {
  const OptimizerOptions& options = graph.training_config.optimizer;
  return sizeof(float) * graph.parameter_count * (1 + (options.adam ? 1 : 0) + (options.uses_ema() ? 1 : 0));
}

float Optimizer::get_ema_decay() const {
  if (!has_ema()) return 0;
  if (!options_.has_polynomial_ema) return std::pow(options_.ema_alpha, static_cast<float>(iterations_per_step_));
  // The average then covers about the last 1 / window_divisor of the steps so far.
  constexpr float window_divisor = 20;
  return static_cast<float>(ema_step_count_) / (static_cast<float>(ema_step_count_) + window_divisor);
}

void Optimizer::step(int iteration, float learning_rate) {
  ++step_count_;
  const int ema_swap_iteration = max_batches_ - ema_swap_margin;
  const bool should_update_ema =
      options_.has_polynomial_ema ||
      (options_.ema_alpha > 0 && iteration >= max_batches_ / 2 && iteration < ema_swap_iteration);
  const OptimizerParams params{.learning_rate = learning_rate,
                               .weight_decay = options_.decay,
                               .momentum = options_.momentum,
                               .batch_size = static_cast<float>(batch_size_),
                               .beta1 = options_.b1,
                               .beta2 = options_.b2,
                               .eps = options_.eps,
                               .inv_bias_correction1 = static_cast<float>(1 / (1 - std::pow(options_.b1, step_count_))),
                               .inv_bias_correction2 = static_cast<float>(1 / (1 - std::pow(options_.b2, step_count_))),
                               .is_decay_decoupled = options_.is_decay_decoupled,
                               .ema_alpha = get_ema_decay(),
                               .iteration = iteration,
                               .gradient_scale = static_cast<float>(batch_size_) / static_cast<float>(shard_size_)};
  OptimizerBuffers buffers = get_buffers();
  buffers.ema = should_update_ema ? ema_.data() : nullptr;
  network_.get_backend().update_parameters(params, segments_.data(), static_cast<int>(segments_.size()), buffers);
  wait_for_loss_scaler_ = network_.get_loss_scaler().read_async();
  ema_step_count_ += should_update_ema ? 1 : 0;
  if (options_.ema_alpha > 0 && has_ema() && iteration >= ema_swap_iteration &&
      iteration - iterations_per_step_ < ema_swap_iteration)
    network_.get_mutable_parameters().write(get_ema_parameters());
}

std::optional<LossScaler> Optimizer::finish_step() {
  if (network_.get_loss_scaler().size() == 0) return std::nullopt;
  const LossScaler loss_scaler = std::exchange(wait_for_loss_scaler_, nullptr)()[0];
  if (loss_scaler.consecutive_skip_count > 0) --step_count_;
  return loss_scaler;
}

OptimizerState Optimizer::get_state() const {
  return {.step_count = step_count_,
          .ema_step_count = ema_step_count_,
          .momentum = momentum_.read(),
          .second_moment = second_moment_.read(),
          .ema = has_ema() ? ema_.read() : std::vector<float>(),
          .step_scales =
              options_.has_relative_steps
                  ? std::vector(std::from_range, host_segments_ | std::views::transform(&ParameterSegment::step_scale))
                  : std::vector<float>()};
}

void Optimizer::load_state(const OptimizerState& state) {
  if (state.momentum.size() == momentum_.size() && state.second_moment.size() == second_moment_.size()) {
    step_count_ = state.step_count;
    momentum_.write(state.momentum);
    if (options_.adam) second_moment_.write(state.second_moment);
  }
  if (options_.has_relative_steps && state.step_scales.size() == host_segments_.size()) {
    for (auto&& [segment, step_scale] : std::views::zip(host_segments_, state.step_scales))
      segment.step_scale = step_scale;
    segments_.write(host_segments_);
  }
  if (state.ema.empty() || state.ema.size() != ema_.size()) return;
  ema_step_count_ = state.ema_step_count;
  ema_.write(state.ema);
}

OptimizerBuffers Optimizer::get_buffers() {
  return {.parameters = network_.get_mutable_parameters().data(),
          .grads = network_.get_grads().data(),
          .momentum = momentum_.data(),
          .second_moment = second_moment_.data(),
          .ema = has_ema() ? ema_.data() : nullptr,
          .loss_scaler = network_.get_loss_scaler().data()};
}

std::vector<float> Optimizer::get_ema_parameters() const {
  std::vector<float> parameters = network_.get_parameters().read();
  const std::vector<float> ema = ema_.read();
  for (const ParameterSegment& segment : host_segments_)
    std::copy_n(&ema[segment.offset], segment.count, &parameters[segment.offset]);
  return parameters;
}

}  // namespace nightjar
