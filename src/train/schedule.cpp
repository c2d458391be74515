#include "train/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>

#include "base/random.hpp"

namespace nightjar {
namespace {

constexpr int steps_per_size = 10;
/// `random=1` is a switch that selects this maximum scale; any other nonzero value is the scale itself.
constexpr float default_max_scale = 1.4F;
/// An interval that ends within this many iterations of max_batches uses the largest input size.
constexpr int final_iteration_count = 90;

/// Cosine annealing with warm restarts, at iteration `n`.
double compute_sgdr_learning_rate(const LrScheduleOptions& options, double n) {
  double cycle_start = 0;
  double cycle_length = std::max(options.sgdr_cycle, 1);
  while (n > cycle_start + cycle_length) {
    cycle_start += cycle_length;
    cycle_length *= options.sgdr_mult;
  }
  const double min_learning_rate = options.learning_rate_min;
  return min_learning_rate + (options.learning_rate - min_learning_rate) *
                                 (1 + std::cos(std::numbers::pi * (n - cycle_start) / cycle_length)) / 2;
}

double compute_policy_learning_rate(const LrScheduleOptions& options, int iteration, std::uint64_t seed) {
  const double n = iteration;
  double learning_rate = options.learning_rate;
  switch (options.policy) {
    case LrPolicy::constant: return learning_rate;
    case LrPolicy::step: return learning_rate * std::pow(options.scale, std::floor(n / options.step));
    case LrPolicy::steps:
      for (const auto [step, scale] : std::views::zip(options.steps, options.scales))
        learning_rate *= std::floor(step) <= n ? scale : 1;
      return learning_rate;
    case LrPolicy::exp: return learning_rate * std::pow(options.gamma, n);
    case LrPolicy::sigmoid: return learning_rate / (1 + std::exp(options.gamma * (n - options.step)));
    case LrPolicy::poly: return learning_rate * std::pow(std::max(0., 1 - n / options.max_batches), options.power);
    case LrPolicy::random:
      return learning_rate *
             std::pow(Random(seed, RandomStream::learning_rate, iteration).sample_uniform(0, 1), options.power);
    case LrPolicy::sgdr: return compute_sgdr_learning_rate(options, n);
  }
  return learning_rate;
}

/// Linear scaling is best for a small `batch_scale` and too high for a large one, so the factor is capped by a square
/// root rule. Adam needs a lower cap, because its step size does not shrink when a larger batch reduces gradient noise.
float get_default_lr_factor(float batch_scale, bool use_adam) {
  return std::min(batch_scale, (use_adam ? 1.F : 2.F) * std::sqrt(batch_scale));
}

/// Returns the message of the shape error at this input size, or nullopt if there is none.
std::optional<std::string> find_resize_error(const Graph& graph, int width, int height) {
  try {
    static_cast<void>(graph.make_resized(width, height));
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

/// Returns advice with the smallest multiple of resize_step for which two consecutive input sizes are valid, or "".
std::string suggest_resize_step(const Graph& graph) {
  const int current_step = graph.training_config.resize_step;
  for (int step = 2 * current_step; step <= 1024; step += current_step) {
    const int width = round_up(graph.input_shape.w, step);
    const int height = round_up(graph.input_shape.h, step);
    if (!find_resize_error(graph, width, height) && !find_resize_error(graph, width + step, height + step))
      return format_text("resize_step={} in [net], or ", step);
  }
  return "";
}

}  // namespace

float compute_learning_rate(const LrScheduleOptions& options, int iteration, std::uint64_t seed) {
  if (iteration >= options.burn_in) return static_cast<float>(compute_policy_learning_rate(options, iteration, seed));
  return options.learning_rate *
         std::pow(static_cast<float>(iteration) / static_cast<float>(options.burn_in), options.power);
}

LrScheduler::LrScheduler(const TrainingConfig& config, int batch_scale, std::optional<float> factor)
    : options_(config.lr_schedule),
      factor_(factor.value_or(get_default_lr_factor(static_cast<float>(batch_scale), config.optimizer.adam))),
      ramp_end_iteration_(
          std::min(options_.burn_in * batch_scale, std::max(options_.burn_in, options_.max_batches / 3))) {}

float LrScheduler::get_learning_rate(int iteration, std::uint64_t seed) const {
  const int ramp_length = ramp_end_iteration_ - options_.burn_in;
  const float ramp_fraction =
      ramp_length > 0
          ? std::clamp(static_cast<float>(iteration - options_.burn_in) / static_cast<float>(ramp_length), 0.F, 1.F)
          : 1;
  return compute_learning_rate(options_, iteration, seed) * std::lerp(std::min(factor_, 1.F), factor_, ramp_fraction);
}

std::string LrScheduler::get_description() const {
  return format_text("The learning rate is the cfg's times {:.3g}{}, and gradients are not clipped", factor_,
                     factor_ > 1 && ramp_end_iteration_ > options_.burn_in
                         ? format_text(", a factor that rises from 1 between iterations {} and {}", options_.burn_in,
                                       ramp_end_iteration_)
                         : "");
}

InputSizeSchedule::InputSizeSchedule(const Graph& graph, std::uint64_t seed, int batch_scale)
    : base_shape_(graph.input_shape),
      max_scale_(graph.get_loader_head().random),
      size_multiple_(graph.training_config.resize_step),
      max_batches_(graph.training_config.lr_schedule.max_batches),
      resize_interval_(steps_per_size * batch_scale),
      seed_(seed) {
  if (max_scale_ == 1) max_scale_ = default_max_scale;
  if (max_scale_ > 0 && max_scale_ < 1) max_scale_ = 1 / max_scale_;
  for (const Shape shape : get_all_shapes())
    if (const std::optional<std::string> error = find_resize_error(graph, shape.w, shape.h))
      throw Error("{}. This occurs at the input size {}x{}, which random={} reaches; set {}random=0 in the last head",
                  *error, shape.w, shape.h, graph.get_loader_head().random, suggest_resize_step(graph));
}

// As in Darknet, each dimension is rounded to a multiple of `size_multiple_`, and then increased by one multiple.
Shape InputSizeSchedule::get_scaled_shape(float scale) const {
  const auto scale_dimension = [&](int base_size) {
    return static_cast<int>(
               std::round(scale * static_cast<float>(base_size) / static_cast<float>(size_multiple_) + 1)) *
           size_multiple_;
  };
  const Shape shape{.c = base_shape_.c, .h = scale_dimension(base_shape_.h), .w = scale_dimension(base_shape_.w)};
  return scale < 1 && (shape.w > base_shape_.w || shape.h > base_shape_.h) ? base_shape_ : shape;
}

// The first interval uses the largest size, so that insufficient memory is detected immediately. So do the last
// intervals, so that the batch-norm running statistics come from a single size.
Shape InputSizeSchedule::get_shape(int completed_iterations) const {
  if (max_scale_ == 0) return base_shape_;
  const int interval_index = completed_iterations / resize_interval_;
  const bool use_max_scale =
      interval_index == 0 || (interval_index + 1) * resize_interval_ > max_batches_ - final_iteration_count;
  return get_scaled_shape(
      use_max_scale ? max_scale_ : Random(seed_, RandomStream::input_size, interval_index).sample_scale(max_scale_));
}

std::vector<Shape> InputSizeSchedule::get_all_shapes() const {
  std::vector<Shape> shapes{get_shape(0)};
  for (int completed_iterations = 0; max_scale_ > 0 && completed_iterations < max_batches_;
       completed_iterations += resize_interval_)
    if (const Shape shape = get_shape(completed_iterations); !std::ranges::contains(shapes, shape))
      shapes.push_back(shape);
  return shapes;
}

}  // namespace nightjar
