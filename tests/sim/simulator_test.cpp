// Tests of the simulator itself: its configuration, and its detection of incorrect kernels.

#include "ptx_emulation.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

namespace ptx = cuda::ptx;
using testing::HasSubstr;

TEST(SimulatorConfig, ParsesKeysAndRejectsInvalidSettings) {
  const sim::SimulatorConfig config = sim::parse_config("arch=75,cublaslt=0,tensor_core_delay=5,ptx_too_new=1");
  EXPECT_EQ(std::tuple(config.arch, config.has_cublaslt, config.tensor_core_delay, config.ptx_too_new),
            std::tuple(75, 0, 5, 1));
  EXPECT_THAT(capture_error_message([] { sim::parse_config("arch=75,device=2"); }),
              testing::AllOf(HasSubstr("unknown key 'device'"), HasSubstr("devices")));
  for (const char* settings : {"arch", "arch=", "arch=75x"})
    EXPECT_THAT(capture_error_message([&] { sim::parse_config(settings); }), HasSubstr("arch must be an integer"));
}

struct KernelMemory {
  alignas(16) int input = 1;
  alignas(16) int intermediate = 0;
  int output = 0;
};

/// A producer kernel copies `input` to `intermediate`. Each test supplies the kernel that follows it.
class DependentLaunch : public testing::TestWithParam<bool> {
 protected:
  DependentLaunch() {
    sim::configure({.arch = 90});
    cudaStreamCreateWithPriority(&stream_, 0, 0);
  }
  ~DependentLaunch() override { cudaStreamDestroy(stream_); }

  /// Runs the producer and `consumer`, directly or as a CUDA graph.
  cudaError_t run_kernels(void (*consumer)(KernelMemory*)) {
    const auto producer = +[](KernelMemory* memory) {
      ptx::grid_dependency_wait();
      memory->intermediate = memory->input;
    };
    memory_ = {};
    const bool use_graph = GetParam();
    if (use_graph) cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
    for (const auto kernel : {producer, consumer})
      ptx::launch_kernel(kernel, dim3(1), /*thread_count=*/1, /*shared_bytes=*/16, stream_, /*use_pdl=*/true, &memory_);
    if (use_graph) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t executable = nullptr;
      cudaStreamEndCapture(stream_, &graph);
      cudaGraphInstantiateWithFlags(&executable, graph, 0);
      cudaGraphLaunch(executable, stream_);
      cudaGraphExecDestroy(executable);
      cudaGraphDestroy(graph);
    }
    return cudaStreamSynchronize(stream_);
  }

  cudaStream_t stream_ = nullptr;
  KernelMemory memory_;
};

template <bool WaitFirst>
void load_intermediate(KernelMemory* memory) {
  if (WaitFirst) ptx::grid_dependency_wait();
  const int value = memory->intermediate;
  if (!WaitFirst) ptx::grid_dependency_wait();
  memory->output = value;
}

template <bool WaitFirst>
void copy_intermediate_async(KernelMemory* memory) {
  if (WaitFirst) ptx::grid_dependency_wait();
  ptx::cp_async(ptx::get_shared_memory(), &memory->intermediate, sizeof(int));
  ptx::cp_async_commit();
  if (!WaitFirst) ptx::grid_dependency_wait();
  ptx::cp_async_wait<0>();
  memory->output = *static_cast<int*>(ptx::get_shared_memory());
}

template <bool WaitFirst>
void overwrite_input(KernelMemory* memory) {
  if (WaitFirst) ptx::grid_dependency_wait();
  memory->input = 0;
  if (!WaitFirst) ptx::grid_dependency_wait();
  memory->output = memory->intermediate;
}

TEST_P(DependentLaunch, AccessAfterTheWaitGivesTheCorrectResult) {
  for (const auto consumer : {load_intermediate<true>, copy_intermediate_async<true>, overwrite_input<true>}) {
    EXPECT_EQ(run_kernels(consumer), cudaSuccess);
    EXPECT_EQ(memory_.output, 1);
  }
}

TEST_P(DependentLaunch, AccessBeforeTheWaitGivesAnIncorrectResult) {
  for (const auto consumer : {load_intermediate<false>, copy_intermediate_async<false>, overwrite_input<false>}) {
    EXPECT_EQ(run_kernels(consumer), cudaSuccess);
    EXPECT_EQ(memory_.output, 0);
  }
}

TEST_P(DependentLaunch, KernelWithoutAWaitFails) {
  EXPECT_EQ(run_kernels([](KernelMemory* /*memory*/) {}), cudaErrorLaunchFailure);
}

INSTANTIATE_TEST_SUITE_P(Simulator, DependentLaunch, testing::Bool(),
                         [](const auto& test_info) { return test_info.param ? "graph" : "stream"; });

}  // namespace
}  // namespace nightjar::test
