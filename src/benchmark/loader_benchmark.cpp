#include "benchmark/loader_benchmark.hpp"

#include <algorithm>
#include <ctime>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/host_backend.hpp"
#include "data/loader.hpp"
#include "train/sample_renderer.hpp"

namespace nightjar {
namespace {

constexpr std::size_t host_cache_bytes = std::size_t{2} << 30, mock_gpu_bytes = std::size_t{16} << 30;
constexpr int cached_image_count = 32;

double get_process_cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Does only the host's part of a GPU's work, which is to copy each upload to a staging buffer.
class MockGpu final : public DeviceMemory, public TensorIo {
 public:
  /// Reduces the available memory, as an allocation does.
  void reserve_memory(std::size_t byte_count) { available_bytes_ -= std::min(available_bytes_, byte_count); }

  std::size_t get_available_memory() override { return available_bytes_; }
  Buffer allocate(std::size_t byte_count) override {
    reserve_memory(byte_count);
    return HostBackend::allocate_host(byte_count);
  }
  void upload(std::span<const std::byte> host, void* /*device*/) override {
    if (staged_bytes_ + host.size() > staging_.size()) staged_bytes_ = 0;
    staging_.resize(std::max(staging_.size(), host.size()));
    std::ranges::copy(host, staging_.data() + staged_bytes_);
    staged_bytes_ += host.size();
  }
  void render_samples(const AugmentationBatch& host_batch, const Tensor& /*output*/) override {
    upload(std::as_bytes(host_batch.plans), nullptr);
    upload(std::as_bytes(host_batch.unblurred_rects), nullptr);
  }

  void download(const void* /*device*/, std::span<std::byte> /*host*/) override {}
  void fill_zero(void* /*device*/, std::size_t /*byte_count*/) override {}
  void load_image(const ImageView& /*host_image*/, const Rect& /*content_rect*/, const Tensor& /*output*/) override {}
  void download_nchw(const Tensor& /*input*/, std::span<float> /*host_output*/) override {}
  void find_candidates(std::span<CandidateQuery> /*host_queries*/) override {}

 private:
  std::vector<std::byte> staging_ = std::vector<std::byte>(64 << 20);
  std::size_t staged_bytes_ = 0, available_bytes_ = mock_gpu_bytes;
};

/// Repeats `image_paths` up to `image_count` images, each with a few boxes. The caches treat them all as different.
Dataset make_benchmark_dataset(std::span<const Path> image_paths, int image_count) {
  Dataset dataset;
  for (int i = 0; i < image_count; ++i) dataset.image_paths.push_back(image_paths[i % image_paths.size()]);
  dataset.targets.assign(image_count, std::vector<GroundTruth>(8, {.box = {.x = .5F, .y = .5F, .w = .3F, .h = .3F}}));
  return dataset;
}

struct LoaderCase {
  bool is_gpu = true;
  bool are_caches_full = false;  // so that only the windows of recent images are left
  int image_count = 0;
  int warmup_sample_count = 0, sample_count = 0;
};

double measure_seconds_per_sample(const Graph& graph, std::span<const Path> image_paths, int thread_count,
                                  const LoaderCase& loader_case, const LogCallback& warn) {
  const int batch_size = graph.training_config.batch;
  const int micro_batch_size = std::max(batch_size / graph.training_config.subdivisions, 1);
  const int warmup_count = ceil_div(loader_case.warmup_sample_count, micro_batch_size);
  const int micro_batch_count = ceil_div(loader_case.sample_count, micro_batch_size);
  const Dataset dataset = make_benchmark_dataset(image_paths, loader_case.image_count);
  const auto [c, h, w] = graph.input_shape;
  const std::unique_ptr<Backend> cpu = make_cpu_backend(/*thread_count=*/1);
  const DeviceArray<float> input(*cpu,
                                 loader_case.is_gpu ? 0 : micro_batch_size * graph.input_shape.get_element_count());
  MockGpu gpu;

  std::optional<DeviceImageCache> device_cache;
  if (loader_case.is_gpu) device_cache.emplace(gpu, mock_gpu_bytes / 2);
  if (loader_case.are_caches_full) gpu.reserve_memory(mock_gpu_bytes / 2);
  // Samples that are prefetched during the warm-up are not timed, so as many must be prefetched at the end.
  const int end_iteration = warmup_count > 0 ? 1 << 24 : ceil_div(micro_batch_count * micro_batch_size, batch_size);

  double start_seconds = get_process_cpu_seconds();
  DataLoader loader(dataset, graph,
                    {.thread_count = thread_count,
                     .cache_bytes = loader_case.are_caches_full ? 0 : host_cache_bytes,
                     .end_iteration = end_iteration,
                     .batch_size = batch_size,
                     .get_input_shape = [&](int /*iteration*/) { return graph.input_shape; }},
                    warn);
  SampleRenderer renderer(loader_case.is_gpu ? static_cast<TensorIo&>(gpu) : *cpu, loader.get_cache(),
                          std::move(device_cache));
  for (int i = 0; i < warmup_count + micro_batch_count; ++i) {
    renderer.render_samples(loader.get_next_samples(micro_batch_size),
                            {.data = input.data(), .n = micro_batch_size, .h = h, .w = w, .c = c, .pixel_stride = c});
    if (i + 1 == warmup_count) start_seconds = get_process_cpu_seconds();
  }
  return (get_process_cpu_seconds() - start_seconds) / (micro_batch_count * micro_batch_size);
}

}  // namespace

LoaderBenchmarkResult benchmark_loader(const Graph& graph, std::span<const Path> image_paths, int thread_count,
                                       double duration_seconds, const LogCallback& warn) {
  const std::span paths = image_paths.first(std::min<std::size_t>(image_paths.size(), cached_image_count));
  const double start_seconds = get_process_cpu_seconds();
  std::size_t decode_count = 0;
  do {
    for (const Path& path : paths) read_image(path, graph.input_shape.c);
    decode_count += paths.size();
  } while (get_process_cpu_seconds() - start_seconds < duration_seconds / 2);
  const double decode_seconds = (get_process_cpu_seconds() - start_seconds) / static_cast<double>(decode_count);

  // A run is at least as long as the loader's window of mosaic partners, which is decoded ahead at the start.
  const int batch_size = graph.training_config.batch;
  const int window_length = (DataLoader::get_window_step_count(batch_size) + 1) * batch_size;
  const auto choose_sample_count = [&](double estimated_seconds) {
    constexpr double max_sample_count = 1 << 17;
    return round_up(
        std::max(window_length, static_cast<int>(std::min(duration_seconds / estimated_seconds, max_sample_count))),
        batch_size);
  };
  const auto measure_cached = [&](bool is_gpu, double estimated_seconds) {
    return measure_seconds_per_sample(graph, paths, thread_count,
                                      {.is_gpu = is_gpu,
                                       .image_count = cached_image_count,
                                       .warmup_sample_count = cached_image_count,
                                       .sample_count = choose_sample_count(estimated_seconds)},
                                      warn);
  };
  const int epoch_length = choose_sample_count(std::max(decode_seconds, 1e-4));
  return {.decode_seconds = decode_seconds,
          .gpu_cached_seconds = measure_cached(/*is_gpu=*/true, 5e-5),
          .gpu_first_epoch_seconds = measure_seconds_per_sample(
              graph, paths, thread_count, {.image_count = epoch_length, .sample_count = epoch_length}, warn),
          .gpu_uncached_seconds = measure_seconds_per_sample(graph, paths, thread_count,
                                                             {.are_caches_full = true,
                                                              .image_count = 4 * epoch_length,
                                                              .warmup_sample_count = 2 * window_length,
                                                              .sample_count = epoch_length},
                                                             warn),
          .cpu_cached_seconds = measure_cached(/*is_gpu=*/false, 1e-3)};
}

}  // namespace nightjar
