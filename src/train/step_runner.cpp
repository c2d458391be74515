#include "train/step_runner.hpp"

#include <algorithm>
#include <utility>

#include "base/random.hpp"
#include "base/stopwatch.hpp"
#include "train/memory_budget.hpp"

namespace nightjar {
namespace {

DataLoaderOptions make_loader_options(const TrainingRun& run, const std::atomic<int>& end_iteration) {
  return {.seed = run.state.seed,
          .thread_count = run.thread_count,
          .cache_bytes = run.options.cache_bytes,
          .first_iteration = run.progress.iteration,
          .end_iteration = run.max_batches,
          .batch_size = run.global_batch_size,
          .iterations_per_step = run.options.batch_scale,
          .shard_offset = run.shard.offset,
          .shard_size = run.shard.size,
          .get_input_shape =
              [&run](int completed_iterations) { return run.size_schedule->get_shape(completed_iterations); },
          .other_shapes = run.size_schedule->get_all_shapes(),
          .allows_mixing = [&end_iteration, fraction = double{run.graph.training_config.augment.mixing_fraction}](
                               int iteration) { return iteration < fraction * end_iteration; }};
}

std::optional<DeviceImageCache> make_device_cache(const TrainingRun& run) {
  if (run.backend->is_host()) return std::nullopt;
  return DeviceImageCache(*run.backend, get_device_cache_bytes(run.graph, *run.backend, run.options.evaluate_map));
}

/// `input` has batch size 1.
Image download_image(Backend& backend, const Tensor& input) {
  const Shape shape{.c = input.c, .h = input.h, .w = input.w};
  std::vector<float> chw_values(shape.get_element_count());
  backend.download_nchw(input, chw_values);
  std::vector<float> hwc_values(chw_values.size());
  for (Index i = 0; i < std::ssize(hwc_values); ++i)
    hwc_values[i] = chw_values[i % shape.c * input.get_pixel_count() + i / shape.c];
  return quantize_image(hwc_values, shape);
}

}  // namespace

StepRunner::StepRunner(TrainingRun& run)
    : run_(run),
      end_iteration_(run.end_iteration),
      loader_options_(make_loader_options(run, end_iteration_)),
      loader_(run.datasets.training, run.graph, loader_options_, run.warn),
      renderer_(*run.backend, loader_.get_cache(), make_device_cache(run)) {
  load_micro_batch(run.progress.iteration);
}

std::optional<StepResult> StepRunner::launch_step() {
  const Stopwatch stopwatch;
  end_iteration_ = run_.end_iteration;
  const int completed_iterations = run_.progress.iteration;
  const int micro_batch_count = run_.shard.size / run_.shard.micro_batch_size;
  run_.progress.iteration += run_.options.batch_scale;
  run_.progress.images_seen = std::uint64_t{1} * run_.progress.iteration * run_.batch_size;
  PendingStep step{.result = {.position = run_.progress,
                              .is_first_step = run_.state.step_count++ == 0,
                              .learning_rate = run_.lr_scheduler->get_learning_rate(run_.get_schedule_iteration(),
                                                                                    run_.state.seed)}};
  std::optional<StepResult> previous_result;
  // The last shard has the smallest micro-batches, so this dropout stream index is unique across ranks and steps.
  const std::int64_t first_micro_batch_index =
      loader_options_.get_first_sample_index(completed_iterations) / run_.shards.back().micro_batch_size;
  for (int micro_batch_index = 0; micro_batch_index < micro_batch_count; ++micro_batch_index) {
    run_.network->forward(
        static_cast<std::uint32_t>(
            Random(run_.state.seed, RandomStream::dropout, first_micro_batch_index + micro_batch_index).next_uint64()),
        completed_iterations);
    run_.network->backward(run_.graph.find_last_stopped_layer(completed_iterations));
    step.micro_batch_losses.push_back(run_.network->read_losses_async());
    const bool is_last_micro_batch = micro_batch_index == micro_batch_count - 1;
    if (is_last_micro_batch) {
      // Adam's bias correction depends on whether the previous step overflowed. The device is busy during this wait.
      const Stopwatch finish_stopwatch;
      previous_result = finish_step();
      step.result.total_seconds -= finish_stopwatch.get_elapsed_seconds();
      run_.optimizer->step(run_.progress.iteration, step.result.learning_rate);
    }
    if (!is_last_micro_batch || !run_.is_finished())
      step.result.data_wait_seconds +=
          load_micro_batch(is_last_micro_batch ? run_.progress.iteration : completed_iterations);
    if (run_.backend->is_host()) collect_losses(step);  // its ops have already run
  }
  step.result.total_seconds += stopwatch.get_elapsed_seconds();
  pending_step_ = std::move(step);
  return previous_result;
}

std::optional<StepResult> StepRunner::finish_step() {
  std::optional<PendingStep> step = std::exchange(pending_step_, std::nullopt);
  if (!step) return std::nullopt;
  const Stopwatch stopwatch;
  collect_losses(*step);
  run_.state.loss_scaler = run_.optimizer->finish_step().value_or(run_.state.loss_scaler);
  step->result.total_seconds += stopwatch.get_elapsed_seconds();
  return step->result;
}

double StepRunner::load_micro_batch(int completed_iterations) {
  const Shape input_shape = run_.size_schedule->get_shape(completed_iterations);
  run_.network->resize(input_shape.w, input_shape.h);
  const Stopwatch stopwatch;
  const std::vector<PlannedSample> samples = loader_.get_next_samples(run_.shard.micro_batch_size);
  const double wait_seconds = stopwatch.get_elapsed_seconds();
  const Tensor input = run_.network->get_input();
  renderer_.render_samples(samples, input);
  for (int batch_index = 0; batch_index < input.n; ++batch_index) {
    const PlannedSample& sample = samples[batch_index];
    run_.network->set_targets(batch_index, sample.targets, sample.class_targets);
    run_.observer.on_sample_loaded([&] {
      return Sample{.image = download_image(*run_.backend, input.slice_batch(batch_index, 1)),
                    .targets = sample.targets,
                    .class_targets = sample.class_targets};
    });
  }
  return wait_seconds;
}

void StepRunner::collect_losses(PendingStep& step) {
  for (const PendingLosses& wait_for_losses : std::exchange(step.micro_batch_losses, {})) {
    const std::vector<HeadLoss> head_losses = wait_for_losses();
    run_.supervisor.report_progress();
    float loss_sum = 0;
    for (const HeadLoss& head_loss : head_losses) {
      const Layer& layer = run_.graph.layers[head_loss.layer];
      if (layer.as<DetectionHead>()) run_.observer.on_micro_batch_end(layer, head_loss, run_.shard.micro_batch_size);
      loss_sum += head_loss.compute_reported_loss(layer);
    }
    step.result.loss += loss_sum / static_cast<float>(head_losses.size() * run_.shard.size);
  }
}

}  // namespace nightjar
