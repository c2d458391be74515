#include <cstdlib>
#include <future>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/autotune/default_precision.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/gpu.hpp"
#include "benchmark/synthetic_trainer.hpp"
#include "device/device.hpp"
#include "engine/network.hpp"
#include "graph_oracle.hpp"
#include "simulator.hpp"
#include "support.hpp"
#include "train/memory_budget.hpp"

namespace nightjar::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class SimulatedGpu : public testing::Test {
 protected:
  SimulatedGpu() {
    setenv("XDG_CACHE_HOME", cache_directory_.get_path().c_str(), 1);
    sim::configure({});
  }

  /// Skips the first-use self-test.
  static std::unique_ptr<Backend> make_gpu_backend(DataType dtype, int device_index = 0, bool debug_sync = false) {
    return cuda::make_backend({.device = cuda::select_device(device_index), .dtype = dtype, .debug_sync = debug_sync});
  }

  static std::vector<float> run_inference(Network& network) {
    network.set_input(make_random_values(network.get_graph().input_shape.get_element_count(), 2));
    network.forward();
    return {std::from_range, network.read_output()};
  }

  std::vector<float> run_inference(std::unique_ptr<Backend> backend) {
    Network network(graph_, parameters_, std::move(backend), 1, warn_);
    return run_inference(network);
  }

  TemporaryDirectory cache_directory_;
  Graph graph_ = make_synthetic_graph();
  std::vector<float> parameters_ = make_random_parameters(graph_, 1);
  std::vector<std::string> warnings_;
  LogCallback warn_ = [this](std::string_view message) { warnings_.emplace_back(message); };
};

TEST_F(SimulatedGpu, RandomGraphsMatchTheCpu) {
  for (int seed = 0; seed < 16; ++seed) {
    sim::configure({.arch = seed % 4 == 1 ? 90 : 80, .cudnn_time_percent = seed % 3 * 75, .run_timed_kernels = 1});
    const DataType dtype = seed % 2 == 0 ? DataType::f32 : DataType::f16;
    const std::string cfg = make_random_cfg(seed, dtype == DataType::f16);
    graph_ = parse_inline_cfg(cfg);
    parameters_ = make_random_parameters(graph_, 1);
    const double tolerance = dtype == DataType::f32 ? 1e-5 : 2e-3;
    EXPECT_LT(compute_relative_error(run_inference(make_gpu_backend(dtype)), run_inference(make_cpu_backend(1))),
              tolerance)
        << cfg;
    EXPECT_LT(compute_relative_error(GradientHarness(graph_, make_gpu_backend(dtype)).compute_gradient(parameters_),
                                     GradientHarness(graph_, make_cpu_backend(1)).compute_gradient(parameters_)),
              10 * tolerance)
        << cfg;
  }
}

TEST_F(SimulatedGpu, RareLayersMatchTheCpu) {
  for (const std::string& cfg : get_rare_layer_cfgs()) {
    graph_ = parse_inline_cfg(cfg);
    parameters_ = make_random_parameters(graph_, 1);
    EXPECT_LT(
        compute_relative_error(run_inference(make_gpu_backend(DataType::f16)), run_inference(make_cpu_backend(1))),
        5e-3)
        << cfg;
    EXPECT_LT(
        compute_relative_error(GradientHarness(graph_, make_gpu_backend(DataType::f32)).compute_gradient(parameters_),
                               GradientHarness(graph_, make_cpu_backend(1)).compute_gradient(parameters_)),
        1e-4)
        << cfg;
  }
}

TEST_F(SimulatedGpu, ClassifierTrainingLossMatchesTheCpu) {
  graph_ = parse_inline_cfg(
      "[net] width=6 height=4 channels=3 label_smooth_eps=.1 [conv] filters=8 batch_normalize=1 activation=elu "
      "[avgpool] [connected] output=11 activation=linear [softmax] [cost]");
  parameters_ = make_random_parameters(graph_, 1);
  SyntheticTrainer gpu_trainer(graph_, parameters_, make_gpu_backend(DataType::f16), 3);
  SyntheticTrainer cpu_trainer(graph_, parameters_, make_cpu_backend(1), 3);
  for (int step = 0; step < 5; ++step) EXPECT_NEAR(gpu_trainer.run_step(.05F) / cpu_trainer.run_step(.05F), 1, .005);
}

TEST_F(SimulatedGpu, TwentyTrainingStepsMatchTheCpu) {
  for (const DataType dtype : {DataType::f32, DataType::f16}) {
    const TrainingDeviation deviation = measure_training_deviation(make_gpu_backend(dtype), 20);
    EXPECT_TRUE(deviation.is_within_tolerance(dtype))
        << "loss " << deviation.loss_error << ", weights " << deviation.weight_error;
  }
}

TEST_F(SimulatedGpu, SteadyStateStepReplaysGraphsDoesNotAllocateAndDownloadsOnlyTheLossAndItsScale) {
  SyntheticTrainer trainer(graph_, parameters_, make_gpu_backend(DataType::f16), 2);
  trainer.run_step(.001F);
  trainer.run_step(.001F);
  const sim::DeviceUsage usage_before = sim::get_usage(0);
  trainer.run_step(.001F);
  EXPECT_EQ(sim::get_usage(0).graph_launch_count, usage_before.graph_launch_count + 2);
  EXPECT_EQ(sim::get_usage(0).allocation_count, usage_before.allocation_count);
  EXPECT_EQ(sim::get_usage(0).device_to_host_bytes,
            usage_before.device_to_host_bytes + 2 * sizeof(LossSums) + sizeof(LossScaler));
}

TEST_F(SimulatedGpu, GradientOverflowSkipsTheUpdateAndTheLossScaleRecovers) {
  SyntheticTrainer trainer(graph_, parameters_, make_gpu_backend(DataType::f16), 2);
  DeviceArray<LossScaler>& loss_scaler = trainer.get_network().get_loss_scaler();
  const auto get_last_weight = [&] { return trainer.get_network().get_parameters().read().back(); };
  loss_scaler.write(std::vector{LossScaler{.scale = 65536}});
  trainer.run_step(.001F);
  EXPECT_EQ(get_last_weight(), parameters_.back());
  EXPECT_EQ(loss_scaler.read()[0].scale, 32768);
  EXPECT_THAT(trainer.get_network().get_grads().read(), testing::Each(0));
  for (int step = 0; step < 12 && loss_scaler.read()[0].consecutive_skip_count > 0; ++step) trainer.run_step(.001F);
  EXPECT_NE(get_last_weight(), parameters_.back());
  for (const float value : trainer.get_network().get_parameters().read()) ASSERT_TRUE(std::isfinite(value));

  loss_scaler.write(std::vector{LossScaler{.scale = 4, .growth_tracker = LossScaler::growth_interval - 1}});
  trainer.run_step(.001F);
  EXPECT_EQ(loss_scaler.read()[0].scale, 8);
}

TEST_F(SimulatedGpu, AdamDoesNotCountSkippedUpdates) {
  TrainingNetwork network(parse_inline_cfg("[net] width=1 height=1 channels=1 adam=1 decay=0 [conv]"),
                          std::vector<float>(2, 1), make_gpu_backend(DataType::f16), 1);
  Optimizer optimizer(network, 1);
  for (const float gradient : {INFINITY, INFINITY, 64.F}) {  // two overflows, then the first applied update
    network.get_grads().write(std::vector<float>(2, gradient));
    optimizer.step(1, .125F);
    optimizer.finish_step();
  }
  EXPECT_EQ(optimizer.get_state().step_count, 1);
  EXPECT_THAT(network.get_parameters().read(),
              testing::Each(testing::FloatNear(1.125F, 1e-4F)));  // Adam's first step equals the learning rate
}

TEST_F(SimulatedGpu, InferenceFallsBackToFp32ForLayersThatOverflow) {
  constexpr std::string_view conv_cfg = "[conv] filters=8 size=3 pad=1 activation=leaky";
  graph_ = parse_inline_cfg(
      std::format("[net] width=6 height=5 channels=3 {0} {0} [shortcut] from=0 [maxpool] size=2 {0} {0}", conv_cfg));
  parameters_ = make_random_parameters(graph_, 1);
  for (const auto& [layer_index, factor] : {std::pair(0, 1e3F), {1, 1e3F}, {4, 1e-3F}, {5, 1e-3F}}) {
    const ParameterOffsets& offsets = *graph_.find_parameter_offsets(layer_index);
    for (Index i = offsets.weights; i < offsets.end; ++i) parameters_[i] *= factor;
  }
  for (const int cudnn_time_percent : {0, 1}) {
    sim::configure({.cudnn_time_percent = cudnn_time_percent});
    warnings_.clear();
    EXPECT_LT(
        compute_relative_error(run_inference(make_gpu_backend(DataType::f16)), run_inference(make_cpu_backend(1))),
        2e-3);
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr("layer 1 overflows FP16"), HasSubstr("layer 3 overflows FP16")));
  }
}

TEST_F(SimulatedGpu, ConcurrentTrainingOnTwoDevicesIsIndependent) {
  sim::configure({.device_count = 3});
  const auto train_on_device = [&](int device_index) {
    SyntheticTrainer trainer(graph_, parameters_, make_gpu_backend(DataType::f16, device_index), 2);
    for (int step = 0; step < 3; ++step) trainer.run_step(.001F);
    return trainer.get_network().get_parameters().read();
  };
  auto first_result = std::async(std::launch::async, train_on_device, 1);
  auto second_result = std::async(std::launch::async, train_on_device, 2);
  const std::vector<float> concurrent_parameters = first_result.get();
  EXPECT_EQ(second_result.get(), concurrent_parameters);
  EXPECT_EQ(sim::get_usage(1).launch_count, sim::get_usage(2).launch_count);
  EXPECT_EQ(train_on_device(1), concurrent_parameters);
  EXPECT_FALSE(sim::get_usage(0).has_context);
  EXPECT_EQ(sim::get_usage(1).allocated_bytes + sim::get_usage(2).allocated_bytes, 0);
}

TEST_F(SimulatedGpu, OneThreadCanAlternateBetweenDevices) {
  sim::configure({.device_count = 2});
  Network first_network(graph_, parameters_, make_gpu_backend(DataType::f16, 0));
  Network second_network(graph_, parameters_, make_gpu_backend(DataType::f16, 1));
  const std::vector<float> expected = run_inference(first_network);
  for (int iteration = 0; iteration < 3; ++iteration) {
    EXPECT_EQ(run_inference(second_network), expected);
    EXPECT_EQ(run_inference(first_network), expected);
  }
}

TEST_F(SimulatedGpu, LowDeviceMemoryRaisesSubdivisionsOrFails) {
  const Graph graph = parse_inline_cfg(
      "[net] batch=12 width=128 height=128 channels=3 [conv] filters=16 [conv] filters=6 [yolo] classes=1");
  const auto fit_to_memory = [&](int memory_mb) {
    sim::configure({.memory_mb = memory_mb});
    return find_max_micro_batch_size(graph, *make_gpu_backend(DataType::f16), {}, /*with_validation=*/false, warn_);
  };
  EXPECT_EQ(fit_to_memory(100), 12);
  EXPECT_TRUE(warnings_.empty());
  const int micro_batch_size = fit_to_memory(14);
  EXPECT_THAT(micro_batch_size, testing::AnyOf(2, 3, 4, 6));
  EXPECT_THAT(warnings_, ElementsAre(AllOf(HasSubstr(std::format("raised to {}", 12 / micro_batch_size)),
                                           HasSubstr("the batch stays 12"))));
  // The chosen micro_batch_size must train without running out of memory.
  EXPECT_GT(SyntheticTrainer(graph, make_random_parameters(graph, 1), make_gpu_backend(DataType::f16), micro_batch_size)
                .run_step(0),
            0);
  EXPECT_THAT(capture_error_message([&] { fit_to_memory(4); }),
              AllOf(HasSubstr("even with a micro-batch size of 2"), HasSubstr("are free"), HasSubstr("Lower width")));
}

TEST_F(SimulatedGpu, EachCauseOfAnUnavailableGpuHasASpecificMessage) {
  const auto get_error_message = [](const sim::SimulatorConfig& config,
                                    const DeviceRequest& request = {.device = "cuda"}) {
    sim::configure(config);
    return capture_error_message([&] { open_device(request); });
  };
  EXPECT_THAT(get_error_message({.driver_version = 0, .has_pci_gpu = 0}),
              HasSubstr("no NVIDIA driver and no NVIDIA GPU"));
  EXPECT_THAT(get_error_message({.driver_version = 0}), HasSubstr("install NVIDIA's driver"));
  EXPECT_THAT(get_error_message({.driver_version = 11040}), HasSubstr("the driver is too old: it supports CUDA 11.4"));
  EXPECT_THAT(get_error_message({.device_count = 0}), HasSubstr("CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(get_error_message({.arch = 52}), AllOf(HasSubstr("(sm_52), is too old"), HasSubstr("CUDA 12")));
  EXPECT_THAT(get_error_message({.arch = 120}), HasSubstr("(sm_120), is too new"));
  EXPECT_THAT(get_error_message({.ptx_too_new = 1}), HasSubstr("the driver is too old to compile this build's PTX"));
  EXPECT_THAT(get_error_message({.device_count = 2}, {.gpu_index = 2}),
              HasSubstr("there is no GPU 2: they are numbered 0 to 1"));
  EXPECT_THAT(get_error_message({.arch = 61}, {.precision = "half"}), HasSubstr("needs the tensor cores"));
  // If no device is requested, inference falls back to the CPU with a warning. Training falls back only if no GPU is
  // installed.
  EXPECT_EQ(get_error_message({.driver_version = 0}, {.warn = warn_}), "no error");
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("using the CPU, because")));
  EXPECT_THAT(get_error_message({.driver_version = 0}, {.for_training = true}), HasSubstr("add -device cpu"));
  EXPECT_EQ(get_error_message({.driver_version = 0, .has_pci_gpu = 0}, {.for_training = true}), "no error");
}

TEST_F(SimulatedGpu, DebugSyncReportsTheFaultingLayerAndOperation) {
  const auto get_error_message = [&](bool debug_sync) {
    sim::configure({.faulting_launch = 9});  // after five weight-packing launches, a zero fill and a resize
    return capture_error_message([&] { run_inference(make_gpu_backend(DataType::f16, 0, debug_sync)); });
  };
  EXPECT_THAT(get_error_message(/*debug_sync=*/true),
              HasSubstr("CUDA error on GPU 0 in layer 1, depthwise convolution: an illegal memory access"));
  EXPECT_THAT(get_error_message(/*debug_sync=*/false), HasSubstr("-debug_sync"));
}

TEST_F(SimulatedGpu, AnErrorNamesTheCfgLayerAfterASectionOfSeveralGraphLayers) {
  const Graph graph =
      parse_inline_cfg("[net] width=8 height=8 channels=3 [conv] filters=8 activation=gelu [maxpool] size=2");
  ASSERT_EQ(graph.size(), 3);
  std::vector<std::string> messages;
  for (int launch = 1; launch <= 8; ++launch) {
    sim::configure({.faulting_launch = launch});
    messages.push_back(capture_error_message([&] {
      Network(graph, make_random_parameters(graph, 1), make_gpu_backend(DataType::f16, 0, /*debug_sync=*/true))
          .forward();
    }));
  }
  EXPECT_THAT(messages, testing::Contains(HasSubstr("in layer 1, max pool")));
}

TEST_F(SimulatedGpu, KernelsThatFailTheSelfTestAreDisabledAndTheResultIsCached) {
  const std::vector<float> expected = run_inference(make_cpu_backend(1));
  std::vector<std::int64_t> launch_counts;
  for (int run_index = 0; run_index < 2; ++run_index) {
    sim::configure({.corrupt_mma = 1});
    warnings_.clear();
    auto backend = open_device({.warn = warn_});
    launch_counts.push_back(sim::get_usage(0).launch_count);
    EXPECT_THAT(backend->get_description(), HasSubstr("float16"));
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr("'tensor cores' failed their self-test")));
    EXPECT_LT(compute_relative_error(run_inference(std::move(backend)), expected), 2e-3);
  }
  EXPECT_THAT(launch_counts, ElementsAre(testing::Gt(100), 0));
}

TEST_F(SimulatedGpu, AutotunerChoosesTheFasterAlgorithmAndCachesIt) {
  const auto count_cudnn_calls = [&](int cudnn_time_percent, const std::string& cache_key) {
    sim::configure({.cudnn_time_percent = cudnn_time_percent, .run_timed_kernels = 1});
    const cuda::DeviceProperties properties = cuda::select_device(0);
    const TrainingDeviation deviation = measure_training_deviation(
        cuda::make_backend({.device = properties, .cache = cuda::AutotuneCache(properties, cache_key)}), 3);
    EXPECT_TRUE(deviation.is_within_tolerance(DataType::f32));
    return sim::get_usage(0).cudnn_call_count;
  };
  EXPECT_GT(count_cudnn_calls(1000, "slow"), 0);
  EXPECT_EQ(count_cudnn_calls(1000, "slow"), 0);
  const std::int64_t calls_with_autotuning = count_cudnn_calls(1, "fast");
  EXPECT_THAT(count_cudnn_calls(1, "fast"), AllOf(testing::Gt(0), testing::Lt(calls_with_autotuning)));
}

TEST_F(SimulatedGpu, TrainingAtAnotherInputSizeRunsNoBenchmarksAndMatchesTheCpu) {
  const std::array other_sizes{Shape{.c = 3, .h = 8, .w = 12}, Shape{.c = 3, .h = 24, .w = 32}};
  const auto compute_gradient = [&](TrainingNetwork& network, Shape size) {
    const std::vector<float> pixels = make_random_values(size.get_element_count(), 2);
    network.resize(size.w, size.h);
    network.set_input(0, ImageView::from_chw(pixels.data(), size.w, size.h, size.c), {});
    network.get_grads().write(std::vector<float>(parameters_.size()));
    network.forward(/*seed=*/1);
    network.backward();
    return network.get_grads().read();
  };
  for (const auto& [arch, cudnn_time_percent] : {std::pair(80, 1), {90, 1000}}) {
    sim::configure({.arch = arch, .cudnn_time_percent = cudnn_time_percent, .run_timed_kernels = 1});
    TrainingNetwork gpu_network(graph_, parameters_, make_gpu_backend(DataType::f16), 1, other_sizes);
    TrainingNetwork cpu_network(graph_, parameters_, make_cpu_backend(1), 1, other_sizes);
    gpu_network.get_loss_scaler().write(std::vector{LossScaler{.scale = 1}});
    compute_gradient(gpu_network, graph_.input_shape);
    for (const Shape size : other_sizes) {
      const sim::DeviceUsage before = sim::get_usage(0);
      EXPECT_LT(compute_relative_error(compute_gradient(gpu_network, size), compute_gradient(cpu_network, size)), .02);
      EXPECT_EQ(sim::get_usage(0).graph_launch_count, before.graph_launch_count);  // a benchmark launches graphs
      EXPECT_EQ(sim::get_usage(0).cudnn_call_count > before.cudnn_call_count, cudnn_time_percent == 1);
    }
  }
}

TEST_F(SimulatedGpu, FailedCudnnBenchmarkIsDiscardedAndNotCached) {
  const auto count_cudnn_calls = [&](int cudnn_fails) {
    sim::configure({.cudnn_time_percent = 1, .cudnn_fails = cudnn_fails, .run_timed_kernels = 1});
    const cuda::DeviceProperties properties = cuda::select_device(0);
    const TrainingDeviation deviation = measure_training_deviation(
        cuda::make_backend({.device = properties, .cache = cuda::AutotuneCache(properties, "")}), 3);
    EXPECT_TRUE(deviation.is_within_tolerance(DataType::f32));
    return sim::get_usage(0).cudnn_call_count;
  };
  EXPECT_EQ(count_cudnn_calls(1), 0);
  EXPECT_GT(count_cudnn_calls(0), 0);
}

TEST_F(SimulatedGpu, UnusableCudnnIsReportedAndRetestedAtTheNextStart) {
  const auto get_warnings = [&](const sim::SimulatorConfig& config) {
    sim::configure(config);
    warnings_.clear();
    EXPECT_LT(compute_relative_error(run_inference(open_device({.precision = "float", .warn = warn_})),
                                     run_inference(make_cpu_backend(1))),
              1e-5);
    return warnings_;
  };
  EXPECT_THAT(get_warnings({.cudnn_time_percent = 1, .has_cublaslt = 0}),
              ElementsAre(HasSubstr("cuDNN needs the cuBLASLt library")));
  EXPECT_THAT(get_warnings({.cudnn_time_percent = 1, .cudnn_fails = 1}),
              ElementsAre(HasSubstr("'cuDNN' failed their self-test")));
  EXPECT_THAT(get_warnings({.cudnn_time_percent = 1}), testing::IsEmpty());
  EXPECT_GT(sim::get_usage(0).cudnn_call_count, 0);
}

TEST_F(SimulatedGpu, EnvironmentVariableDisablesCudnn) {
  sim::configure({.cudnn_time_percent = 1});
  EXPECT_TRUE(has_cudnn());
  setenv("DARKNET_CUDNN", "0", 1);
  EXPECT_FALSE(has_cudnn());
  run_inference(make_gpu_backend(DataType::f32));
  unsetenv("DARKNET_CUDNN");
  EXPECT_EQ(sim::get_usage(0).cudnn_call_count, 0);
}

TEST_F(SimulatedGpu, WeightGradientsBeyondTheFp16RangeStayFinite) {
  sim::configure({.cudnn_time_percent = 1});
  const auto backend = cuda::make_backend(
      {.device = cuda::select_device(0), .dtype = DataType::f16, .preferred_algorithm = cuda::ConvAlgorithm::cudnn});
  constexpr std::uint16_t fp16_256 = 0x5c00;
  const DeviceArray<std::uint16_t> values(*backend, std::vector(4 * 8, fp16_256));
  const Tensor tensor{.data = values.data(), .dtype = DataType::f16, .n = 1, .h = 2, .w = 2, .c = 8, .pixel_stride = 8};
  const DeviceArray<float> grad_weight(*backend, 8 * 8);
  backend->conv_wgrad({}, tensor, tensor, grad_weight.data());
  EXPECT_THAT(grad_weight.read(), testing::Each(4 * 256 * 256));
}

TEST_F(SimulatedGpu, Sm75DefaultsToTheFasterPrecisionAndCachesIt) {
  const auto choose_precision = [](int arch, int tensor_core_delay, const std::string& cache_key) {
    sim::configure({.arch = arch, .tensor_core_delay = tensor_core_delay});
    const cuda::DeviceProperties properties = cuda::select_device(0);
    cuda::CudaBackendOptions options{.device = properties, .cache = cuda::AutotuneCache(properties, cache_key)};
    return cuda::choose_default_precision(options);
  };
  EXPECT_EQ(choose_precision(75, 0, "RTX 2080"), DataType::f16);
  EXPECT_EQ(choose_precision(75, 5, "GTX 1660"), DataType::f32);
  EXPECT_EQ(choose_precision(75, 0, "GTX 1660"), DataType::f32);
  EXPECT_EQ(sim::get_usage(0).launch_count, 0);
  EXPECT_EQ(choose_precision(80, 5, "A100"), DataType::f16);
}

TEST_F(SimulatedGpu, IntegratedGpuReportsAvailableHostMemory) {
  sim::configure({.memory_mb = 16});
  cuda::DeviceProperties properties = cuda::select_device(0);
  EXPECT_LT(cuda::make_backend({.device = properties})->get_available_memory(), 16 << 20);
  properties.is_integrated = true;
  EXPECT_GT(cuda::make_backend({.device = properties})->get_available_memory(), 16 << 20);
}

}  // namespace
}  // namespace nightjar::test
