#include "train/training_setup.hpp"

#include <algorithm>
#include <ranges>

#include "base/plural.hpp"
#include "base/text.hpp"
#include "eval/evaluate.hpp"
#include "train/config_validation.hpp"
#include "train/micro_batch_selection.hpp"

namespace nightjar {
namespace {

/// Opens this rank's device, and logs the devices and warnings of all ranks.
std::unique_ptr<Backend> open_training_device(DeviceRequest request, ProcessGroup& group, TrainObserver& observer) {
  request.for_training = true;
  std::string warnings;
  request.warn = [&](std::string_view message) { warnings += format_text("{}\n", message); };
  std::unique_ptr<Backend> backend = open_device(request);
  const auto format_worker_suffix = [&](Index rank) {
    return group.get_world_size() > 1 ? format_text(" (worker {})", rank) : "";
  };
  for (const auto& [rank, device_description] : std::views::enumerate(group.all_gather(backend->get_description())))
    observer.log_info(format_text("Device: {}{}", device_description, format_worker_suffix(rank)));
  for (const auto& [rank, lines] : std::views::enumerate(group.all_gather(warnings)))
    for (const std::string_view line : split(lines, "\n"))
      observer.log_warning(format_text("{}{}", line, format_worker_suffix(rank)));
  return backend;
}

/// Workers on other hosts read their own copies of the input files, which may differ.
void check_config_consistency(const TrainingRun& run) {
  const std::vector<std::string> config_summaries = run.group.all_gather(format_text(
      "{} parameters, size {}x{}, batch {}, max_batches {}, learning_rate {} x {}, {} training and {} validation "
      "images, -batch_scale {}, -sync_every {}, -mAP_epochs {}, -subdivisions {}, -recipe {}, -early_stop {}, "
      "-time_limit {}",
      run.graph.parameter_count, run.graph.input_shape.w, run.graph.input_shape.h, run.batch_size, run.max_batches,
      run.graph.training_config.lr_schedule.learning_rate, run.lr_scheduler->get_factor(), run.datasets.training.size(),
      run.datasets.validation.dataset.size(), run.options.batch_scale, run.options.sync_every,
      run.options.eval_interval_epochs, run.options.subdivisions, get_recipe_name(run.graph.training_config.recipe),
      run.options.early_stop_count, run.options.time_limit_minutes.value_or(0)));
  for (const auto& [rank, config_summary] : std::views::enumerate(config_summaries))
    if (config_summary != config_summaries[0])
      throw Error("every machine needs the same cfg, lists and flags, but worker 0 has {}, and worker {} has {}",
                  config_summaries[0], rank, config_summary);
}

/// Reads the checkpoint on rank 0 and the datasets on every rank. Returns the state that all ranks start from.
InitialState load_inputs(TrainingRun& run) {
  const TrainOptions& options = run.options;
  SaveIntervals save_intervals = SaveIntervals::from_data_file(run.data_file, run.graph);
  if (options.save_interval > 0) save_intervals.numbered = options.save_interval;
  run.save_intervals = run.group.broadcast_value(save_intervals);
  InitialState initial_state;
  if (run.group.is_main_process()) {
    run.checkpoint_manager =
        std::make_unique<CheckpointManager>(run.data_file, run.graph, run.observer, run.supervisor);
    initial_state = load_initial_state(options, run.graph, run.data_file, run.batch_size,
                                       run.checkpoint_manager->get_store(), run.observer);
  }
  run.datasets =
      load_training_datasets(run.data_file, run.graph, options.evaluate_map,
                             {.thread_count = run.thread_count, .skip_bad = options.skip_bad, .warn = run.warn});
  if (options.evaluate_map && run.graph.is_classifier())
    run.top_k = get_top_k(run.data_file, run.graph.get_class_count());
  check_config_consistency(run);
  broadcast_initial_state(run.group, initial_state);
  return initial_state;
}

void restore_progress(TrainingRun& run, const InitialState& initial_state) {
  run.state = initial_state.checkpoint_state.training;
  run.progress = {.iteration = initial_state.iteration,
                  .images_seen = std::uint64_t{1} * initial_state.iteration * run.batch_size};
  // A restart may follow the last step. Otherwise, at least one more step runs.
  const int saved_end_iteration = run.state.end_iteration;
  run.end_iteration = run.max_batches;
  if (saved_end_iteration > 0 && (run.options.is_restart || run.options.time_limit_minutes))
    run.end_iteration = std::min(
        std::max(saved_end_iteration, initial_state.iteration + (run.options.is_restart ? 0 : 1)), run.max_batches);
  run.loss_history.restore(initial_state.checkpoint_state.loss_history, initial_state.iteration);
}

/// Shards the batch, and creates this rank's network, optimizer and model averager.
void create_replica(TrainingRun& run, const InitialState& initial_state) {
  const TrainOptions& options = run.options;
  const int world_size = run.group.get_world_size();
  run.size_schedule = std::make_unique<InputSizeSchedule>(run.graph, run.state.seed, options.batch_scale);
  // The all-reduce allocates device memory, so it is initialized before the free memory is measured.
  if (world_size > 1)
    run.group.init_all_reduce(run.backend, ModelAverager::get_transfer_capacity(run.graph, options.sync_every),
                              run.is_synchronous());
  select_micro_batch_size(run);
  run.shards = shard_batch(run.global_batch_size, world_size, run.state.micro_batch_size);
  run.shard = run.shards[run.group.get_rank()];

  run.network =
      std::make_unique<TrainingNetwork>(run.graph, initial_state.parameters, run.backend, run.shard.micro_batch_size,
                                        run.size_schedule->get_all_shapes(), world_size);
  if (run.network->get_loss_scaler().size() > 0)
    run.network->get_loss_scaler().write(std::span(&run.state.loss_scaler, 1));
  run.optimizer = std::make_unique<Optimizer>(*run.network, run.batch_size, run.shard.size, options.batch_scale);
  run.optimizer->load_state(initial_state.checkpoint_state.optimizer);
  if (world_size == 1) return;

  const float rank_weight = static_cast<float>(run.shard.size) / static_cast<float>(run.global_batch_size);
  run.averager =
      std::make_unique<ModelAverager>(run.group, *run.network, *run.optimizer, rank_weight, options.sync_every);
  run.resumed_with_replicas = run.averager->scatter_replicas(initial_state.checkpoint_state.replicas);
}

}  // namespace

TrainingRun set_up_training(const TrainOptions& options, ProcessGroup& group, SupervisorClient& supervisor,
                            TrainObserver& observer) {
  const LogCallback warn = [&observer](std::string_view message) { observer.log_warning(message); };
  TrainingRun run{.options = options,
                  .group = group,
                  .supervisor = supervisor,
                  .observer = observer,
                  .warn = warn,
                  .backend = open_training_device(options.device, group, observer),
                  .thread_count = get_host_thread_count(options.device),
                  .data_file = DataFile(options.data_lines, options.data_path, warn),
                  .graph = parse_graph(options.cfg_lines, options.cfg_path.string(), warn)};
  run.graph.require_task(options.task);
  apply_recipe(run.graph, options.recipe.value_or(run.data_file.get_recipe()));
  validate_training_config(run.graph, warn);
  const TrainingConfig& config = run.graph.training_config;
  run.lr_scheduler = std::make_unique<LrScheduler>(config, options.batch_scale, options.rate_factor);
  run.max_batches = config.lr_schedule.max_batches;
  run.batch_size = get_iteration_batch_size(config);
  run.global_batch_size = get_global_batch_size(run.batch_size, options.batch_scale, group.get_world_size());

  const InitialState initial_state = load_inputs(run);
  restore_progress(run, initial_state);
  create_replica(run, initial_state);
  if (run.checkpoint_manager)
    run.metrics_log = std::make_unique<MetricsLog>(
        run.checkpoint_manager->begin_run(options, initial_state.iteration, initial_state.images_seen));
  return run;
}

void report_training_start(const TrainingRun& run) {
  run.observer.log_info(
      format_text("Training on {} from iteration {} to {}, micro-batch size {}, {} MiB of feature maps, "
                  "-seed {}",
                  format_count(run.datasets.training.size(), "image"), run.progress.iteration, run.max_batches,
                  run.shard.micro_batch_size, run.network->get_activation_bytes() >> 20, run.state.seed));
  if (const TrainingConfig& config = run.graph.training_config; config.recipe == Recipe::nightjar)
    run.observer.log_info(
        format_text("Recipe: nightjar, for {:.1f} epochs. It replaces the cfg's loss options, optimizer and schedule, "
                    "and uses AdamW "
                    "with a relative learning rate of up to {:g}",
                    run.get_epoch(run.max_batches), config.lr_schedule.learning_rate * run.lr_scheduler->get_factor()));
  if (run.global_batch_size > run.batch_size * run.options.batch_scale)
    run.observer.log_info(format_text("The global batch is raised from {} to {}, so that each worker has {} images",
                                      run.batch_size * run.options.batch_scale, run.global_batch_size, min_shard_size));
  if (run.averager)
    run.observer.log_info(
        format_text("{} workers average their weights every {}, through {}. They divide a batch of {} into {}",
                    run.group.get_world_size(), format_count(run.options.sync_every, "step"),
                    run.group.get_all_reduce_transport_name(), run.global_batch_size,
                    run.shards | std::views::transform(&Shard::size)));
  if (run.options.batch_scale > 1)
    run.observer.log_info(format_text("A step is {} iterations", run.options.batch_scale));
  if (run.options.batch_scale > 1 || run.options.rate_factor)
    run.observer.log_info(run.lr_scheduler->get_description());
  if (run.checkpoint_manager)
    run.observer.on_train_begin({.graph = run.graph,
                                 .class_names = run.datasets.class_names,
                                 .iterations_per_step = run.options.batch_scale,
                                 .history = run.loss_history.merge_with_log(run.metrics_log->get_history()),
                                 .chart_path = run.checkpoint_manager->get_store().get_chart_path()});
  run.supervisor.report_training_started();
}

}  // namespace nightjar
