#include "train/step_runner.hpp"

#include <fcntl.h>

#include <cstdlib>

#include "backend/cuda/cuda_backend.hpp"
#include "distributed/spawn_posix.hpp"
#include "noise_dataset.hpp"
#include "simulator.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

class NullObserver final : public TrainObserver {
  void log_info(std::string_view /*message*/) override {}
  void log_warning(std::string_view /*message*/) override {}
  void on_train_begin(const RunInfo& /*run_info*/) override {}
  void on_sample_loaded(const std::function<Sample()>& /*read_sample*/) override {}
  void on_micro_batch_end(const Layer& /*head*/, const HeadLoss& /*loss*/, int /*batch_size*/) override {}
  void on_iteration_end(const TrainingProgress& /*progress*/) override {}
  void on_evaluation_end(int /*iteration*/, const Metrics& /*metrics*/, double /*best_map*/) override {}
};

class SimulatedStepRunner : public testing::Test {
 protected:
  static constexpr int batch_size = 4;

  /// A worker exits if it cannot send its heartbeats.
  static void SetUpTestSuite() { setenv(pipe_variable, std::to_string(open("/dev/null", O_WRONLY)).c_str(), 1); }

  SimulatedStepRunner() { sim::configure({}); }

  static std::shared_ptr<Backend> make_gpu() {
    return cuda::make_backend({.device = cuda::select_device(0), .dtype = DataType::f16});
  }

  TrainingRun make_run(std::shared_ptr<Backend> backend, int micro_batch_size) {
    const Shard shard{.size = batch_size, .micro_batch_size = micro_batch_size};
    TrainingRun run{
        .options = options_,
        .group = group_,
        .supervisor = supervisor_,
        .observer = observer_,
        .warn = ignore_warning,
        .backend = std::move(backend),
        .data_file = DataFile({}, "empty.data", ignore_warning),
        .graph = parse_inline_cfg("[net] width=32 height=32 channels=3 max_batches=100 adam=1 [conv] filters=6 "
                                  "size=2 stride=2 activation=linear [yolo] classes=1 jitter=0"),
        .datasets = {.training = write_noise_dataset(directory_.get_path(), 12, 60)},
        .max_batches = 100,
        .batch_size = batch_size,
        .global_batch_size = batch_size,
        .shards = {shard},
        .shard = shard,
        .end_iteration = 100};
    run.lr_scheduler = std::make_unique<LrScheduler>(run.graph.training_config, 1, std::nullopt);
    run.size_schedule = std::make_unique<InputSizeSchedule>(run.graph, /*seed=*/0);
    run.network = std::make_unique<TrainingNetwork>(run.graph, make_random_parameters(run.graph, 1), run.backend,
                                                    micro_batch_size);
    run.optimizer = std::make_unique<Optimizer>(*run.network, batch_size);
    return run;
  }

  TemporaryDirectory directory_;
  TrainOptions options_{.cache_bytes = 16 << 20};
  SupervisorClient supervisor_{std::chrono::seconds(600)};
  ProcessGroup group_{{}, supervisor_};
  NullObserver observer_;
};

TEST_F(SimulatedStepRunner, SteadyStepUploadsNoPixelsAndWaitsOnlyForThePreviousStep) {
  TrainingRun run = make_run(make_gpu(), batch_size);
  StepRunner runner(run);
  EXPECT_FALSE(runner.launch_step());
  for (int step = 2; step <= 5; ++step) runner.launch_step();  // more than one epoch

  const sim::DeviceUsage before = sim::get_usage(0);
  EXPECT_EQ(runner.launch_step().value_or(StepResult()).position.iteration, 5);
  const sim::DeviceUsage after = sim::get_usage(0);
  // Uploaded: the plans, one target per image, their offsets, and the seed with the iteration.
  EXPECT_EQ(after.host_to_device_bytes - before.host_to_device_bytes,
            batch_size * (sizeof(AugmentationPlan) + sizeof(GroundTruth)) + (batch_size + 1) * sizeof(int) +
                2 * sizeof(std::uint32_t));
  EXPECT_EQ(after.device_to_host_bytes - before.device_to_host_bytes,
            batch_size * sizeof(LossSums) + sizeof(LossScaler));
  EXPECT_EQ(after.transfer_count - before.transfer_count, 6);
  EXPECT_EQ(after.synchronization_count - before.synchronization_count, 2);  // one event for each download
  EXPECT_EQ(after.allocation_count, before.allocation_count);

  // The simulator runs a kernel only when the host waits for it, so all kernels of step 6 must still be pending.
  EXPECT_EQ(runner.finish_step().value_or(StepResult()).position.iteration, 6);
  EXPECT_EQ(sim::get_usage(0).launch_count - after.launch_count, after.launch_count - before.launch_count);
  EXPECT_FALSE(runner.finish_step());
}

TEST_F(SimulatedStepRunner, DelayedResultsEqualImmediateResultsThroughGradientOverflows) {
  const auto run_steps = [&](bool is_delayed) {
    constexpr int step_count = 14;
    TrainingRun run = make_run(make_gpu(), /*micro_batch_size=*/2);
    run.network->get_loss_scaler().write(std::vector{LossScaler{.scale = 0x1p20F}});
    StepRunner runner(run);
    std::vector<float> values;
    const auto record_result = [&](const std::optional<StepResult>& result) {
      if (result) values.append_range(std::array{result->loss, run.state.loss_scaler.scale});
    };
    for (int step = 1; step <= step_count; ++step) {
      record_result(runner.launch_step());
      if (!is_delayed || step == step_count) record_result(runner.finish_step());
    }
    EXPECT_THAT(run.optimizer->get_state().step_count, testing::AllOf(testing::Gt(0), testing::Lt(step_count)));
    values.append_range(run.network->get_parameters().read());
    return values;
  };
  EXPECT_EQ(run_steps(/*is_delayed=*/true), run_steps(/*is_delayed=*/false));
}

}  // namespace
}  // namespace nightjar::test
