#include <bit>
#include <cmath>
#include <set>

#include "backend/cpu/cpu_backend.hpp"
#include "distributed/cluster.hpp"
#include "support.hpp"
#include "train/checkpoint_state.hpp"
#include "train/config_validation.hpp"
#include "train/metrics_log.hpp"
#include "train/optimizer.hpp"
#include "train/schedule.hpp"

namespace nightjar::test {
namespace {

using testing::HasSubstr;

Graph make_training_graph(std::string_view net_options, std::string_view head_options = "") {
  return parse_inline_cfg(std::format("[net] width=416 height=320 channels=3 {} [conv] filters=6 [yolo] classes=1 {}",
                                      net_options, head_options));
}

TEST(LearningRate, MatchesEachPolicy) {
  const auto get_scheduled_rate = [](const std::string& net_options, int iteration) {
    return compute_learning_rate(
        make_training_graph("learning_rate=1 max_batches=100 " + net_options).training_config.lr_schedule, iteration,
        0);
  };
  EXPECT_FLOAT_EQ(get_scheduled_rate("", 50), 1);
  EXPECT_FLOAT_EQ(get_scheduled_rate("burn_in=10", 5), .0625F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=step step=20 scale=.5", 59), .25F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=steps steps=10,20 scales=.1,.5", 19), .1F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=steps steps=10,20 scales=.1,.5", 20), .05F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=exp gamma=.5", 3), .125F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=sigmoid step=30 gamma=2", 30), .5F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=poly power=2", 50), .25F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=sgdr sgdr_cycle=10 learning_rate_min=.2", 10), .2F);
  EXPECT_FLOAT_EQ(get_scheduled_rate("policy=sgdr sgdr_cycle=10 learning_rate_min=.2", 20), .6F);
  float sum = 0;
  for (int i = 1; i <= 2000; ++i) sum += get_scheduled_rate("policy=random power=3", i);
  EXPECT_NEAR(sum / 2000, .25, .02);
}

TEST(InputSizeSchedule, ChangesEveryTenIterationsAndStartsAndEndsAtTheLargestSize) {
  const Graph graph = make_training_graph("max_batches=3000", "random=1");
  const InputSizeSchedule size_schedule(graph, 1);
  const Shape largest{.c = 3, .h = 480, .w = 608};
  EXPECT_EQ(size_schedule.get_shape(0), largest);
  EXPECT_EQ(size_schedule.get_shape(2950), largest);
  std::set<int> widths;
  for (int iteration = 0; iteration < 3000; ++iteration) {
    EXPECT_EQ(size_schedule.get_shape(iteration), size_schedule.get_shape(iteration / 10 * 10));
    EXPECT_THAT(size_schedule.get_all_shapes(), testing::Contains(size_schedule.get_shape(iteration)));
    widths.insert(size_schedule.get_shape(iteration).w);
  }
  EXPECT_THAT(widths, testing::ElementsAre(320, 352, 384, 416, 448, 480, 512, 544, 576, 608));
  EXPECT_EQ(InputSizeSchedule(make_training_graph("max_batches=3000"), 1).get_shape(500), graph.input_shape);
}

/// Two layers, each with one bias and one weight initialized to 1. The batch size is 2, and every gradient is 4 at each
/// step. Gradients have Darknet's sign, so the parameters increase.
class OptimizerHarness {
 public:
  explicit OptimizerHarness(std::string_view net_options)
      : network_(parse_inline_cfg(
                     std::format("[net] width=1 height=1 channels=1 {} [conv] [conv] learning_rate=.5", net_options)),
                 std::vector<float>(4, 1), make_cpu_backend(1), 1),
        optimizer_(network_, 2) {}

  std::vector<float> step(int iteration) {
    network_.get_grads().write(std::vector<float>(4, 4));
    optimizer_.step(iteration, .1F);
    EXPECT_THAT(network_.get_grads().read(), testing::Each(0));
    return network_.get_parameters().read();
  }

 private:
  TrainingNetwork network_;
  Optimizer optimizer_;
};

TEST(Optimizer, SgdAppliesMomentumAndDecaysOnlyWeights) {
  OptimizerHarness harness("momentum=.5 decay=.25");
  const auto float_near = testing::FloatNear(1e-6F);
  EXPECT_THAT(harness.step(1), testing::Pointwise(float_near, {1.2F, 1.175F, 1.1F, 1.0875F}));
  const std::vector<float> parameters = harness.step(2);
  EXPECT_NEAR(parameters[0], 1.2 + .05 * (2 + 4), 1e-6);
  EXPECT_NEAR(parameters[1], 1.175 + .05 * (1.75 + 4 - .5 * 1.175), 1e-6);
}

TEST(Optimizer, AdamStepEqualsTheLearningRateForAConstantGradient) {
  OptimizerHarness harness("adam=1 decay=0");
  harness.step(1);
  EXPECT_THAT(harness.step(2), testing::Pointwise(testing::FloatNear(1e-5F), {1.2F, 1.2F, 1.1F, 1.1F}));
}

TEST(Optimizer, EmaReplacesTheWeights1000IterationsBeforeTheEnd) {
  OptimizerHarness harness("momentum=0 decay=0 ema_alpha=.75 max_batches=2004");
  EXPECT_NEAR(harness.step(1001)[0], 1.2, 1e-6);
  harness.step(1002);
  EXPECT_NEAR(harness.step(1003)[0], 1.6, 1e-6);
  EXPECT_NEAR(harness.step(1004)[0], .75 * 1.4 + .25 * 1.6, 1e-6);
  EXPECT_NEAR(harness.step(1005)[0], 1.65, 1e-6);
}

TEST(Optimizer, AdamWDecaysOnlyWeightsAndAveragesAllParametersFromTheFirstStep) {
  Graph graph = parse_inline_cfg("[net] width=1 height=1 channels=1 [conv] batch_normalize=1");
  graph.training_config.optimizer = {
      .decay = .5F, .adam = true, .is_decay_decoupled = true, .has_polynomial_ema = true};
  // The parameters are the bias, the scale, the running mean and variance, and the weight.
  TrainingNetwork network(graph, std::vector<float>(5, 1), make_cpu_backend(1), 1);
  Optimizer optimizer(network, 2);
  network.get_grads().write(std::vector<float>{4, -4, 0, 0, 4});
  optimizer.step(1, .1F);
  EXPECT_THAT(network.get_parameters().read(),
              testing::Pointwise(testing::FloatNear(1e-6F), {1.1F, .9F, 1.F, 1.F, 1.05F}));
  EXPECT_EQ(optimizer.get_ema_parameters(), network.get_parameters().read());
  network.get_mutable_parameters().write(std::vector<float>(5, 22));
  optimizer.step(2, 0);
  EXPECT_NEAR(optimizer.get_ema_parameters()[2], 21, 1e-5);  // the first step has a weight of 1 / 21
}

TEST(LearningRate, RampsUpToTheScaledValueOnlyForAScaledBatch) {
  const TrainingConfig config{.lr_schedule = {.learning_rate = .5F, .burn_in = 100, .max_batches = 3000}};
  const LrScheduleOptions& schedule = config.lr_schedule;
  for (const int iteration : {10, 100, 2000})
    EXPECT_EQ(LrScheduler(config, 1, {}).get_learning_rate(iteration, 1),
              compute_learning_rate(schedule, iteration, 1));
  const LrScheduler scheduler(config, 4, 3);
  EXPECT_EQ(scheduler.get_learning_rate(50, 1), compute_learning_rate(schedule, 50, 1));
  EXPECT_FLOAT_EQ(scheduler.get_learning_rate(250, 1), 1);
  EXPECT_FLOAT_EQ(scheduler.get_learning_rate(400, 1), 1.5);
  EXPECT_FLOAT_EQ(LrScheduler(config, 4, .5F).get_learning_rate(100, 1), .25);
  EXPECT_EQ(LrScheduler(config, 3, {}).get_factor(), 3);
  EXPECT_EQ(LrScheduler(config, 16, {}).get_factor(), 8);
  EXPECT_EQ(LrScheduler({.optimizer = {.adam = true}}, 16, {}).get_factor(), 4);
}

TEST(MetricsLog, ReportsTheThroughputBottleneck) {
  const auto get_advice = [](std::vector<WorkerStats> worker_stats) {
    return diagnose_bottleneck(worker_stats).value_or("none");
  };
  const WorkerStats compute_bound{.total_seconds = 10, .peer_wait_seconds = .5};
  const WorkerStats waiting_for_peers{.total_seconds = 10, .peer_wait_seconds = 4};
  EXPECT_EQ(get_advice({compute_bound, compute_bound}), "none");
  EXPECT_THAT(get_advice({waiting_for_peers, {.total_seconds = 10, .data_wait_seconds = 4}}),
              HasSubstr("data loading is the bottleneck"));
  EXPECT_THAT(get_advice({waiting_for_peers, compute_bound, waiting_for_peers}), HasSubstr("worker 1 is slower"));
  EXPECT_THAT(get_advice({waiting_for_peers, waiting_for_peers}), HasSubstr("raise -sync_every"));
}

TEST(MetricsLog, ResumeDiscardsRowsAfterTheCheckpoint) {
  const TemporaryDirectory directory;
  const Path path = directory.get_path() / "log.csv";
  MetricsLog original_log(path, 0, ignore_warning, ignore_warning);
  for (const int iteration : {100, 200}) {
    original_log.log_worker_stats(
        iteration, 1, std::vector<WorkerStats>{{.total_seconds = 1, .loss = 7}, {.total_seconds = 1, .loss = 8}});
    original_log.log_map(iteration, .25);
  }
  const MetricsLog resumed_log(path, 150, ignore_warning, ignore_warning);
  EXPECT_THAT(resumed_log.get_history(),
              testing::ElementsAre(testing::FieldsAre(100, 7, false), testing::FieldsAre(100, .25, true)));
  EXPECT_EQ(std::ranges::count(InputFile(path).read_to_end(1000), '\n'), 4);
}

// Users have stored version 1 state files, so every later release must read this one.
TEST(CheckpointState, ReadsVersion1) {
  TemporaryDirectory directory;
  const Path path = directory.create_file(
      "net_last.state",
      "nightjar state 1\n"
      R"({"average":{"count":0,"digest":0},"average_loss":2.5,"averaged_updates":0,"best_digest":9,"best_map":0.75,)"
      R"("images_asked":16,"images_per_pass":8,"images_seen":1600,"momentum":{"count":1,"digest":10252790541926268928},"next_map":200,)"
      R"("scaling":{"clean_steps":3,"scale":64.0,"skipped_in_a_row":0},"second_moment":{"count":0,"digest":0},)"
      R"("seed":5,"steps":25,"updates":25,"weights_digest":11})"
      "\nAAAA");
  const CheckpointState state = read_checkpoint_state(path, 11, 1600).value_or(CheckpointState{});
  EXPECT_THAT(state.training, testing::FieldsAre(11, 1600, 5, 25, 8, 16, 200, 2.5, testing::FieldsAre(64, 3, 0, 0), .75,
                                                 9, -1, 0, Recipe::darknet, 0, 0));
  EXPECT_THAT(state.optimizer.momentum, testing::ElementsAre(std::bit_cast<float>(0x41414141)));
  EXPECT_FALSE(read_checkpoint_state(path, 12, 1600));
}

TEST(ClusterConfig, ParsesTheFirstHostOfASlurmNodeList) {
  EXPECT_EQ(parse_first_slurm_host("gpu[03-05,09],other"), "gpu03");
  EXPECT_EQ(parse_first_slurm_host("rack[2,4]-n[7]x,b"), "rack2-n7x");
  EXPECT_EQ(parse_first_slurm_host("a,b[1-2]"), "a");
}

TEST(TrainingConfig, IsValidatedBeforeTraining) {
  const auto get_validation_error = [](std::string_view net_options, std::string_view head_options = "") {
    return capture_error_message([&] {
      validate_training_config(make_training_graph(net_options, head_options),
                               [](std::string_view message) { throw Error("warning {}", message); });
    });
  };
  EXPECT_EQ(get_validation_error("batch=2 max_batches=1"), "no error");
  EXPECT_THAT(get_validation_error("batch=1 max_batches=1"), HasSubstr("test.cfg:5: batch=1"));
  EXPECT_THAT(get_validation_error("batch=2"), HasSubstr("needs max_batches"));
  EXPECT_THAT(get_validation_error("batch=2 subdivisions=4"), HasSubstr("must not exceed"));
  EXPECT_THAT(get_validation_error("batch=2 max_batches=1 cutmix=1"),
              HasSubstr("warning test.cfg:7: cutmix=1 applies only to classifiers"));
  EXPECT_THAT(get_validation_error("batch=2 max_batches=1 policy=steps steps=1"), HasSubstr("1 step and 0 scales"));
  EXPECT_THAT(get_validation_error("batch=2 max_batches=1", "stopbackward=1"), HasSubstr("no convolution is left"));
  EXPECT_THAT(get_validation_error("batch=2 max_batches=1 policy=steps steps=9 scales=.1"),
              HasSubstr("warning test.cfg:8: a value in steps= exceeds"));
}

}  // namespace
}  // namespace nightjar::test
