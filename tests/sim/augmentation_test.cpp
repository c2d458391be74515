#include <cstdlib>
#include <ranges>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "data/loader.hpp"
#include "engine/training_network.hpp"
#include "noise_dataset.hpp"
#include "simulator.hpp"
#include "support.hpp"
#include "train/sample_renderer.hpp"

namespace nightjar::test {
namespace {

/// The parts of StepRunner that load micro-batches.
struct InputPipeline {
  static constexpr int batch_size = 4;

  InputPipeline(const Dataset& dataset, const Graph& graph, Backend& backend, std::size_t cache_bytes)
      : loader(dataset, graph,
               {.thread_count = 2,
                .cache_bytes = cache_bytes,
                .end_iteration = 100,
                .batch_size = batch_size,
                .get_input_shape = [&](int /*iteration*/) { return graph.input_shape; }},
               ignore_warning),
        renderer(backend, loader.get_cache(),
                 backend.is_host() ? std::nullopt : std::optional(DeviceImageCache(backend, cache_bytes))) {}

  std::vector<PlannedSample> render_next_batch(const Tensor& output) {
    std::vector<PlannedSample> samples = loader.get_next_samples(batch_size);
    renderer.render_samples(samples, output);
    return samples;
  }

  DataLoader loader;
  SampleRenderer renderer;
};

class DeviceAugmentation : public testing::Test {
 protected:
  struct RenderedSamples {
    std::vector<float> pixels, targets;
  };

  DeviceAugmentation() {
    setenv("XDG_CACHE_HOME", directory_.get_path().c_str(), 1);
    sim::configure({.arch = 90});
  }

  static std::shared_ptr<Backend> make_gpu(DataType dtype) {
    return cuda::make_backend({.device = cuda::select_device(0), .dtype = dtype});
  }

  RenderedSamples render_batches(const Graph& graph, Backend& backend, std::size_t cache_bytes) const {
    const auto [c, h, w] = graph.input_shape;
    std::vector<float> batch_pixels(InputPipeline::batch_size * graph.input_shape.get_element_count());
    const DeviceArray<float> memory(backend, batch_pixels.size());
    const Tensor output{.data = memory.data(),
                        .dtype = backend.get_dtype(),
                        .n = InputPipeline::batch_size,
                        .h = h,
                        .w = w,
                        .c = c,
                        .pixel_stride = c};
    InputPipeline pipeline(dataset_, graph, backend, cache_bytes);
    RenderedSamples result;
    for (int batch_index = 0; batch_index < 4; ++batch_index) {
      for (const PlannedSample& sample : pipeline.render_next_batch(output)) {
        for (const auto& [box, class_id] : sample.targets)
          result.targets.append_range(std::array{box.x, box.y, box.w, box.h});
        for (const ClassTarget& target : sample.class_targets) result.targets.push_back(target.weight);
      }
      backend.download_nchw(output, batch_pixels);
      result.pixels.append_range(batch_pixels);
    }
    return result;
  }

  TemporaryDirectory directory_;
  Dataset dataset_ = write_noise_dataset(directory_.get_path(), 12, 60);
};

TEST_F(DeviceAugmentation, BatchesMatchTheCpuWithAnyCacheSize) {
  for (const std::string_view cfg : {"mosaic=1 blur=5 [conv] filters=6 [yolo] classes=1 jitter=.3 resize=1.5",
                                     "mixup=1 letter_box=1 gaussian_noise=20 [conv] filters=6 [yolo] classes=1",
                                     "mosaic=1 cutmix=1 angle=30 aspect=.75 blur=3 [connected] output=2 [softmax]"}) {
    const Graph graph =
        parse_inline_cfg(std::format("[net] width=24 height=16 channels=3 hue=.2 saturation=1.5 exposure=1.5 {}", cfg));
    const RenderedSamples expected = render_batches(graph, *make_cpu_backend(2), 0);
    // No image, some images and all images are resident.
    for (const auto& [dtype, cache_bytes] :
         {std::pair(DataType::f32, 0), {DataType::f16, 60 << 10}, {DataType::f16, 16 << 20}}) {
      const RenderedSamples actual = render_batches(graph, *make_gpu(dtype), cache_bytes);
      float max_difference = 0;
      for (const auto [a, b] : std::views::zip(actual.pixels, expected.pixels))
        max_difference = max(std::abs(a - b), max_difference);
      EXPECT_LE(max_difference, dtype == DataType::f32 ? 1e-5 : 5e-4) << cfg << ", cache of " << cache_bytes;
      EXPECT_EQ(actual.targets, expected.targets) << cfg;
    }
  }
}

TEST_F(DeviceAugmentation, ImageLargerThanOneUploadIsStagedWithoutSynchronizing) {
  Image image(700, 600, 3);
  for (std::size_t i = 0; i < image.bytes.size(); ++i) image.bytes[i] = i % 251;
  const LabeledImage source{.decoded = std::make_shared<DecodedImage>(image)};
  const auto gpu = make_gpu(DataType::f32);
  DeviceImageCache cache(*gpu, 16 << 20);
  const std::int64_t synchronization_count = sim::get_usage(0).synchronization_count;
  ASSERT_TRUE(cache.make_resident(source));
  EXPECT_EQ(sim::get_usage(0).synchronization_count, synchronization_count);
  std::vector<std::uint8_t> downloaded(image.bytes.size());
  gpu->download(cache.get_pixels(source), std::as_writable_bytes(std::span(downloaded)));
  EXPECT_TRUE(downloaded == image.bytes);
}

TEST_F(DeviceAugmentation, HostCacheFreesTheImagesThatAreResidentOnTheDevice) {
  const Graph graph =
      parse_inline_cfg("[net] width=32 height=32 channels=3 mosaic=1 [conv] filters=6 [yolo] classes=1");
  const auto gpu = make_gpu(DataType::f32);
  const TrainingNetwork network(graph, make_random_parameters(graph, 1), gpu, InputPipeline::batch_size);
  InputPipeline pipeline(dataset_, graph, *gpu, 16 << 20);
  for (int step = 0; step < 4; ++step) pipeline.render_next_batch(network.get_input());  // more than one epoch
  EXPECT_EQ(pipeline.loader.get_cache().get_used_bytes(), 0);
}

}  // namespace
}  // namespace nightjar::test
