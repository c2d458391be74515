#include <sys/wait.h>
#include <unistd.h>

#include "simulator.hpp"
#include "small_model.hpp"

namespace nightjar::test {
namespace {

// A single test, because the first-use self-test of a GPU takes longer than all of these checks.
TEST(LibraryOnSimulatedGpu, BatchesFreesMemoryAndRejectsUseAfterFork) {
  const SmallModel model_files;
  setenv("XDG_CACHE_HOME", model_files.directory.get_path().c_str(), 1);
  setenv("DARKNET_DEVICE", "cuda", 1);
  setenv("DARKNET_PRECISION", "float", 1);
  sim::configure({.device_count = 2});
  const auto bytes = make_random_bytes(Index{4} * 50 * 40, 1);
  const std::array images{
      nightjar_image{.pixels = bytes.data(), .width = 50, .height = 40},
      nightjar_image{.pixels = bytes.data(), .width = 40, .height = 50, .format = NIGHTJAR_GREY},
      nightjar_image{
          .pixels = &bytes[Index{200} * 39], .width = 45, .height = 40, .stride = -200, .format = NIGHTJAR_BGRA}};
  const auto expected = detect_flattened(model_files.open_model({.device = "cpu"}), images);
  const auto batched = detect_flattened(model_files.open_model({.batch = 2}), images);
  ASSERT_EQ(batched.size(), 3) << nightjar_last_error();
  for (int i = 0; i < 3; ++i) EXPECT_THAT(batched[i], testing::Pointwise(testing::FloatNear(2e-3F), expected[i]));

  auto chw_input = make_random_input(1);
  Index initial_heap_usage = 0;
  for (int iteration = 0; iteration < 1020; ++iteration) {
    if (iteration == 20) initial_heap_usage = get_heap_usage();
    const NetworkPtr net = model_files.load_net();
    ASSERT_GT(sim::get_usage(0).allocated_bytes, 0);
    ASSERT_TRUE(iteration % 10 != 0 || network_predict_image(net.get(), make_image_view(chw_input)));
  }
  EXPECT_LT(get_heap_usage() - initial_heap_usage, 16'000);
  EXPECT_EQ(sim::get_usage(0).allocated_bytes, 0);

  EXPECT_FALSE(sim::get_usage(1).has_context);
  cuda_set_device(1);
  NetworkPtr net = model_files.load_net();
  EXPECT_GT(sim::get_usage(1).allocated_bytes, 0);
  const pid_t child_pid = fork();
  if (child_pid == 0) {
    const auto is_fork_error = [](const auto& result) {
      return !result && std::string(nightjar_last_error()).contains("forked");
    };
    cuda_set_device(0);
    const bool succeeded = is_fork_error(network_predict_image(net.get(), make_image_view(chw_input))) &&
                           is_fork_error(model_files.load_net()) &&
                           detect_flattened(model_files.open_model({.device = "cpu"}), images) == expected;
    net.reset();
    _exit(succeeded ? 0 : 1);
  }
  int status = -1;
  waitpid(child_pid, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace nightjar::test
