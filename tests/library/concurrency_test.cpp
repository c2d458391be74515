// Use of the library from multiple threads, across fork(), and over many load and free cycles.

#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "small_model.hpp"

namespace nightjar::test {
namespace {

constexpr int thread_count = 8, iteration_count = 40;

template <class Function>
void run_concurrently(const Function& function) {
  std::latch start_latch(thread_count);
  std::vector<std::jthread> threads(thread_count);
  for (int i = 0; i < thread_count; ++i)
    threads[i] = std::jthread([&, i] {
      start_latch.arrive_and_wait();
      function(i);
    });
}

struct Threads : testing::TestWithParam<bool> {
  SmallModel model_files;
  bool is_network_shared = GetParam();
};

TEST_P(Threads, PredictionsAreThreadLocal) {
  const NetworkPtr shared_net = model_files.load_net();
  constexpr int output_size = 7 * 4 * 3;  // C x W x H of the last head
  std::vector<std::vector<float>> inputs;
  std::vector<std::vector<float>> expected_outputs;
  std::vector<std::vector<float>> expected_boxes;
  for (int i = 0; i < thread_count; ++i) {
    const float* output =
        network_predict_image(shared_net.get(), make_image_view(inputs.emplace_back(make_random_input(i))));
    expected_outputs.emplace_back(output, output + output_size);
    expected_boxes.push_back(get_flattened_boxes(shared_net));
  }
  ASSERT_NE(expected_boxes[0], expected_boxes[1]);
  run_concurrently([&](int i) {
    const NetworkPtr private_net = is_network_shared ? nullptr : model_files.load_net();
    const NetworkPtr& net = is_network_shared ? shared_net : private_net;
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      const float* output = network_predict_image(net.get(), make_image_view(inputs[i]));
      std::this_thread::yield();
      ASSERT_EQ(get_flattened_boxes(net), expected_boxes[i]);
      ASSERT_EQ(std::vector(output, output + output_size), expected_outputs[i]);
    }
  });
  EXPECT_EQ(get_flattened_boxes(shared_net), expected_boxes.back());
}

TEST_P(Threads, ConcurrentDetectionMatchesSerialDetection) {
  const ModelPtr shared_model = model_files.open_model();
  const auto bytes = make_random_bytes(Index{3} * 50 * 60, 1);
  const auto get_input = [&](int i) { return nightjar_image{.pixels = bytes.data(), .width = 50 - i, .height = 60}; };
  std::vector<std::vector<float>> expected(thread_count);
  for (int i = 0; i < thread_count; ++i) expected[i] = detect_flattened(shared_model, get_input(i));
  ASSERT_FALSE(expected[0].empty());
  run_concurrently([&](int i) {
    const ModelPtr private_model = is_network_shared ? ModelPtr(nullptr, nightjar_close) : model_files.open_model();
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      ASSERT_EQ(detect_flattened(is_network_shared ? shared_model : private_model, get_input(i)), expected[i]);
      const std::string missing_path = std::format("absent{}.cfg", i);
      ASSERT_EQ(nightjar_open(missing_path.c_str(), "", nullptr, nullptr), nullptr);
      ASSERT_THAT(nightjar_last_error(), testing::StartsWith(missing_path));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(On, Threads, testing::Bool(),
                         [](const auto& test_info) { return test_info.param ? "shared_network" : "private_networks"; });

TEST(ThreadWithoutPredictions, ReadsTheLatestPredictionOfAnExitedThread) {
  const SmallModel model_files;
  const NetworkPtr net = model_files.load_net();
  auto chw_input = make_random_input(1);
  std::vector<float> expected;
  std::jthread([&] {
    network_predict_image(net.get(), make_image_view(chw_input));
    expected = get_flattened_boxes(net);
  }).join();
  ASSERT_FALSE(expected.empty());
  EXPECT_EQ(get_flattened_boxes(net), expected);
}

/// Returns the heap growth in bytes over `repeat_count` calls of `function`. As many warm-up calls first fill
/// malloc's thread cache, whose free blocks count as used.
template <class Function>
Index measure_heap_growth(int repeat_count, const Function& function) {
  for (int i = 0; i < repeat_count; ++i) function();
  const Index initial_heap_usage = get_heap_usage();
  for (int i = 0; i < repeat_count; ++i) function();
  return get_heap_usage() - initial_heap_usage;
}

TEST(Memory, RepeatedLoadAndFreeDoesNotLeak) {
  const SmallModel model_files;
  auto chw_input = make_random_input(1);
  const auto run_iteration = [&] {
    const NetworkPtr net = model_files.load_net();
    ASSERT_TRUE(network_predict_image(net.get(), make_image_view(chw_input)));
    get_flattened_boxes(net);
    detect_flattened(model_files.open_model(), {.pixels = chw_input.data(), .width = 20, .height = 20});
  };
  // Leaking one minimum-size block per iteration would add 32,000 bytes.
  EXPECT_LT(measure_heap_growth(1000, run_iteration), 16'000);
}

TEST(Memory, PerThreadStateIsFreedAtThreadExit) {
  const SmallModel model_files;
  const NetworkPtr net = model_files.load_net();
  auto chw_input = make_random_input(1);
  const auto run_iteration = [&] {
    std::jthread([&] { ASSERT_TRUE(network_predict_image(net.get(), make_image_view(chw_input))); });
  };
  EXPECT_LT(measure_heap_growth(1000, run_iteration), 16'000);
}

TEST(Fork, ChildCanPredictWhenForkedDuringConcurrentPredictions) {
  const SmallModel model_files;
  NetworkPtr net = model_files.load_net();
  auto chw_input = make_random_input(1);
  network_predict_image(net.get(), make_image_view(chw_input));
  const std::vector<float> expected = get_flattened_boxes(net);
  const auto predicts_expected_boxes = [&](const NetworkPtr& tested_net) {
    return network_predict_image(tested_net.get(), make_image_view(chw_input)) &&
           get_flattened_boxes(tested_net) == expected;
  };
  const auto predict_until_stopped = [&](const std::stop_token& stop_token) {
    while (!stop_token.stop_requested())
      ASSERT_TRUE(predicts_expected_boxes(net) && predicts_expected_boxes(model_files.load_net()));
  };
  const std::array background_threads{std::jthread(predict_until_stopped), std::jthread(predict_until_stopped)};
  for (int iteration = 0; iteration < 30; ++iteration) {
    const pid_t child_pid = fork();
    if (child_pid == 0) {
      alarm(60);
      const bool succeeded =
          (iteration % 2 == 0 || predicts_expected_boxes(net)) && predicts_expected_boxes(model_files.load_net());
      net.reset();
      _exit(succeeded ? 0 : 1);
    }
    int status = -1;
    waitpid(child_pid, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace nightjar::test
