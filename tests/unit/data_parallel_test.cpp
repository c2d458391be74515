#include <unistd.h>

#include <bit>
#include <cmath>
#include <csignal>
#include <iostream>
#include <ranges>
#include <thread>

#include "base/signals.hpp"
#include "distributed/supervisor.hpp"
#include "distributed/supervisor_client.hpp"
#include "distributed/worker_runtime.hpp"
#include "ops/averaging_math.hpp"
#include "support.hpp"
#include "train/batch_sharding.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;

std::vector<int> get_sizes(const std::vector<Shard>& shards) {
  return {std::from_range, shards | std::views::transform(&Shard::size)};
}

TEST(BatchSharding, GrowsTheGlobalBatchOnlyToTwoImagesPerRank) {
  EXPECT_EQ(get_global_batch_size(16, 1, 8), 16);
  EXPECT_EQ(get_global_batch_size(16, 1, 9), 18);
  EXPECT_EQ(get_global_batch_size(16, 3, 9), 48);
}

TEST(BatchSharding, RoundsTheBatchDownAndLimitsTheMicroBatchToTheShard) {
  const TrainingConfig config{.batch = 66, .subdivisions = 4};
  EXPECT_EQ(get_iteration_batch_size(config), 64);
  EXPECT_EQ(get_requested_micro_batch_size(config, 64), 16);
  EXPECT_EQ(get_requested_micro_batch_size(config, 11), 11);
}

TEST(BatchSharding, BalancesShardsAndKeepsMicroBatchesLarge) {
  EXPECT_THAT(get_sizes(shard_batch(16, 3, 16)), ElementsAre(6, 5, 5));
  EXPECT_THAT(get_sizes(shard_batch(64, 3, 16)), ElementsAre(24, 24, 16));
  EXPECT_EQ(shard_batch(64, 3, 16)[0].micro_batch_size, 8);
  EXPECT_EQ(shard_batch(64, 4, 4)[0].micro_batch_size, 4);
  EXPECT_EQ(shard_batch(64, 1, 16)[0].micro_batch_size, 16);
}

TEST(BatchSharding, ShardsPartitionEveryBatch) {
  for (int batch_size = 2; batch_size <= 66; ++batch_size)
    for (int max_micro_batch_size = 1; max_micro_batch_size <= batch_size; ++max_micro_batch_size)
      for (int world_size = 1; batch_size % max_micro_batch_size == 0 && world_size <= 40; ++world_size) {
        const int global_batch_size = get_global_batch_size(batch_size, 1, world_size);
        int offset = 0;
        for (const Shard& shard : shard_batch(global_batch_size, world_size, max_micro_batch_size)) {
          ASSERT_TRUE(shard.offset == offset && shard.size >= min_shard_size &&
                      shard.micro_batch_size <= max_micro_batch_size &&
                      shard.micro_batch_size >= std::min(max_micro_batch_size, min_shard_size) &&
                      shard.size % shard.micro_batch_size == 0)
              << "batch " << batch_size << ", limit " << max_micro_batch_size << ", world size " << world_size;
          offset += shard.size;
        }
        ASSERT_EQ(offset, global_batch_size);
      }
}

TEST(BFloat16, RoundsToNearestEvenAndKeepsNonFiniteValues) {
  const auto round_trip = [](float value) { return BFloat16::from_float(value).to_float(); };
  EXPECT_EQ(round_trip(257), 256);
  EXPECT_EQ(round_trip(257.01F), 258);
  EXPECT_EQ(round_trip(-259), -260);
  EXPECT_EQ(round_trip(0x1p-100F), 0x1p-100F);
  EXPECT_EQ(round_trip(INFINITY), INFINITY);
  EXPECT_TRUE(std::isnan(round_trip(std::bit_cast<float>(0x7fffffffU))));
}

TEST(ModelAveraging, MergePreservesLaterUpdatesAndTheRoundingError) {
  float value = 1000 + 257;
  float base = 1000;
  BFloat16 local;
  BFloat16 total = BFloat16::from_float(100);
  const AveragingBuffers buffers{.values = &value,
                                 .base = &base,
                                 .local = {.data = &local},
                                 .reduced = {.data = &total},
                                 .count = 1,
                                 .weight = .25F};
  apply_averaging_op(AveragingOp::pack, buffers, 0);
  EXPECT_EQ(local.to_float(), 64);
  value += 10;
  apply_averaging_op(AveragingOp::merge, buffers, 0);
  EXPECT_EQ(base, 1100);
  EXPECT_EQ(value, 1100 + 10 + 1);
  apply_averaging_op(AveragingOp::replace, buffers, 0);
  EXPECT_EQ(value, 1200);
}

constexpr std::chrono::seconds supervisor_timeout{60};

/// Sends SIGTERM to its supervisor immediately after the start of training, and reports a checkpoint when the
/// supervisor forwards the signal.
[[noreturn]] void run_mock_worker() {
  install_signal_handlers();
  const SignalDeferralGuard signal_deferral;
  unblock_stop_signals();
  SupervisorClient supervisor(supervisor_timeout);
  supervisor.report_training_started();
  kill(getppid(), SIGTERM);
  const auto deadline = std::chrono::steady_clock::now() + supervisor_timeout;
  while (get_stop_signal() == 0) {
    if (std::chrono::steady_clock::now() > deadline) supervisor.exit_with_error(MessageType::fatal_error, "no SIGTERM");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  supervisor.set_restart_weights("mock_last.weights", /*is_checkpoint=*/true);
  supervisor.send_message(MessageType::training_stopped);
  exit_worker(0);
}

/// Supervises one worker, which runs the current test, and prints the result to stderr.
[[noreturn]] void run_supervisor() {
  install_signal_handlers();
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::vector<std::string> args{"--gtest_brief=1",
                                      std::format("--gtest_filter={}.{}", test.test_suite_name(), test.name())};
  const SupervisorResult result =
      supervise_workers(args, {}, {.timeout = supervisor_timeout, .log_info = ignore_warning, .warn = ignore_warning});
  std::cerr << std::format("finished {}, signal {}, checkpoint {}", result.is_finished, result.stop_signal,
                           result.checkpoint_path.string());
  std::_Exit(0);
}

// The supervisor runs in a death test's child process, because a recorded stop signal cannot be cleared.
TEST(SupervisorDeathTest, SavesOnASignalThatArrivesJustAfterTrainingStarts) {
  if (read_worker_launch_config()) run_mock_worker();
  EXPECT_EXIT(run_supervisor(), testing::ExitedWithCode(0), "finished false, signal 15, checkpoint mock_last.weights");
}

}  // namespace
}  // namespace nightjar::test
