#include "detect/inference_loop.hpp"

#include <algorithm>
#include <expected>
#include <limits>
#include <optional>

#include "base/prefetcher.hpp"
#include "base/stopwatch.hpp"
#include "base/thread_pool.hpp"
#include "detect/classify.hpp"
#include "detect/tiled_detection.hpp"

namespace nightjar {
namespace {

/// Limits the memory held by prefetched images, which may be large.
constexpr int max_decoder_threads = 16;
/// A batch of large images ends early, once its decoded pixels reach this size.
constexpr std::size_t max_batch_bytes = std::size_t{256} << 20;
/// The number of batches after which a shared network is released to other threads.
constexpr Index max_batches_per_lock = 8;

/// With fewer, creating the replicas and waiting for the last image cost more than the replicas save.
constexpr Index min_images_per_replica = 6;

using LoadResult = std::expected<MaybeOwnedImage, Error>;

LoadResult try_load_image(const ImageSource& source, Index image_index, int channel_count) {
  try {
    return source.load_image(image_index, channel_count);
  } catch (const Error& error) {
    return std::unexpected(error);
  }
}

std::unique_lock<std::mutex> lock_if_not_null(std::mutex* mutex) {
  return mutex ? std::unique_lock(*mutex) : std::unique_lock<std::mutex>();
}

/// Loads the images of a source in order, on background threads if the source allows them.
class ImageReader {
 public:
  ImageReader(const ImageSource& source, int channel_count, int batch_size)
      : source_(source), channel_count_(channel_count), batch_size_(batch_size) {
    const int thread_count = std::min(source.decoder_thread_count, max_decoder_threads);
    if (thread_count > 0 && source.image_count > 1)
      prefetcher_.emplace(source.image_count, thread_count, std::max(batch_size, 2 * thread_count + 1),
                          [this](Index image_index, int /*thread_index*/) {
                            return try_load_image(source_, image_index, channel_count_);
                          });
  }

  [[nodiscard]] Index get_next_index() const { return next_index_; }

  /// Returns no images at the end of the source, or after a stop request.
  std::vector<LoadResult> read_batch() {
    std::vector<LoadResult> batch;
    if (source_.is_stop_requested()) return batch;
    const Index end_index = std::min(next_index_ + batch_size_, source_.image_count);
    for (std::size_t byte_count = 0; next_index_ < end_index && byte_count < max_batch_bytes; ++next_index_) {
      batch.push_back(prefetcher_ ? prefetcher_->get_next() : try_load_image(source_, next_index_, channel_count_));
      if (batch.back()) byte_count += batch.back()->owned_image.bytes.size();
    }
    return batch;
  }

 private:
  const ImageSource& source_;
  int channel_count_, batch_size_;
  Index next_index_ = 0;
  std::optional<Prefetcher<LoadResult>> prefetcher_;  // declared last, since its threads read the other members
};

/// Runs the stages of a predictor (see predictor.hpp) over the images of a source.
template <class Predictor>
class InferencePipeline {
 public:
  using Prediction = Predictor::Prediction;
  using ResultCallback = std::function<void(InferenceResult<Prediction>)>;

  InferencePipeline(Network& network, Predictor predictor, const ImageSource& source, const ResultCallback& on_result)
      : network_(network),
        predictor_(std::move(predictor)),
        source_(source),
        on_result_(on_result),
        reader_(source, network.get_graph().input_shape.c, network.get_batch_size()) {
    const auto thread_count = static_cast<int>(std::min<Index>(
        {source.decoder_thread_count, max_decoder_threads, network.get_batch_size(), source.image_count}));
    if (thread_count > 1) postprocess_pool_.emplace(thread_count);
  }

  /// Returns the number of results.
  Index run(std::mutex* network_mutex) {
    for (Batch batch = read_batch(); !batch.images.empty(); batch = read_batch()) {
      {
        const auto lock = lock_if_not_null(network_mutex);
        const Index max_batch_count = network_mutex ? max_batches_per_lock : std::numeric_limits<Index>::max();
        batch = run_overlapped(std::move(batch), network_.can_overlap_upload() ? max_batch_count : 1);
      }
      deliver_results(std::move(batch));
    }
    return result_count_;
  }

 private:
  struct Batch {
    Index first_index = 0;
    std::vector<LoadResult> images;
    std::vector<ImageView> views;                     // of the readable images
    std::vector<typename Predictor::Output> outputs;  // one per view
    double seconds = 0;
  };

  Batch read_batch() {
    Batch batch{.first_index = reader_.get_next_index(), .images = reader_.read_batch()};
    for (const LoadResult& image : batch.images)
      if (image) batch.views.push_back(image->get_view());
    return batch;
  }

  void upload_images(const Batch& batch) {
    for (int i = 0; i < std::ssize(batch.views); ++i)
      network_.set_input(i, batch.views[i], predictor_.get_content_rect(batch.views[i]));
  }

  void start_forward(const Batch& batch) {
    if (!batch.views.empty()) predictor_.start_forward(static_cast<int>(batch.views.size()));
  }

  /// The network's input holds `next_batch` before and after the call.
  void read_outputs(Batch& batch, const Batch& next_batch) {
    while (!batch.views.empty()) {
      if (auto outputs = predictor_.try_read_outputs()) {
        batch.outputs = *std::move(outputs);
        return;
      }
      upload_images(batch);
      start_forward(batch);
      upload_images(next_batch);
    }
  }

  /// Runs `batch` and its successors, `max_batch_count` at most. Delivers all but the last, which it returns.
  Batch run_overlapped(Batch batch, Index max_batch_count) {
    Stopwatch stopwatch;
    upload_images(batch);
    Batch previous_batch;
    for (Index batch_count = 1;; ++batch_count) {
      start_forward(batch);
      deliver_results(std::move(previous_batch));
      Batch next_batch = batch_count < max_batch_count ? read_batch() : Batch();
      upload_images(next_batch);
      read_outputs(batch, next_batch);
      batch.seconds = std::exchange(stopwatch, {}).get_elapsed_seconds();
      if (next_batch.images.empty()) return batch;
      previous_batch = std::exchange(batch, std::move(next_batch));
    }
  }

  std::vector<Prediction> postprocess_outputs(Batch& batch) {
    std::vector<Prediction> predictions(batch.views.size());
    const auto postprocess_image = [&](int i, int /*thread_index*/) {
      predictions[i] = predictor_.postprocess(std::move(batch.outputs[i]), batch.views[i]);
    };
    if (postprocess_pool_ && predictions.size() > 1) {
      postprocess_pool_->run(static_cast<int>(predictions.size()), postprocess_image);
    } else {
      for (int i = 0; i < std::ssize(predictions); ++i) postprocess_image(i, 0);
    }
    return predictions;
  }

  void deliver_results(Batch batch) {
    const Stopwatch stopwatch;
    std::vector<Prediction> predictions = postprocess_outputs(batch);
    batch.seconds += stopwatch.get_elapsed_seconds();
    auto prediction = predictions.begin();
    for (Index i = 0; i < std::ssize(batch.images); ++i)
      if (LoadResult& image = batch.images[i]) {
        on_result_({.image_index = batch.first_index + i,
                    .image = *std::move(image),
                    .prediction = std::move(*prediction++),
                    .inference_seconds = batch.seconds / static_cast<double>(predictions.size())});
      } else {
        source_.on_unreadable(batch.first_index + i, image.error());
      }
    result_count_ += std::ssize(predictions);
  }

  Network& network_;
  Predictor predictor_;
  const ImageSource& source_;
  const ResultCallback& on_result_;
  ImageReader reader_;
  std::optional<ThreadPool> postprocess_pool_;
  Index result_count_ = 0;
};

/// Divides the threads of `network` among replicas. Returns none if `network` itself is the faster choice.
std::vector<std::unique_ptr<Network>> create_replicas(const Network& network, const ImageSource& source,
                                                      std::mutex* network_mutex) {
  std::vector<std::unique_ptr<Network>> replicas;
  auto replica_count =
      std::min<Index>({source.decoder_thread_count, max_decoder_threads, source.image_count / min_images_per_replica});
  if (replica_count < 2 || network.get_batch_size() > 1) return replicas;
  const auto lock = lock_if_not_null(network_mutex);
  replica_count = std::min<Index>(replica_count, network.get_max_replica_count());
  if (replica_count < 2) return replicas;
  const int thread_count = network.get_backend().get_replica_factory()->get_thread_count();
  for (int i = 0; i < replica_count; ++i)
    replicas.push_back(network.create_replica(static_cast<int>((thread_count + i) / replica_count)));
  return replicas;
}

/// Data parallelism: each replica has a thread that decodes an image and calls predict(replica, image). The cores then
/// never wait for each other between layers, and no decoder preempts a network's thread. If the last round of
/// images would leave at least half of the replicas idle, those images run on `network`, which has all threads.
template <class Prediction>
Index run_replicas(Network& network, std::mutex* network_mutex, std::span<const std::unique_ptr<Network>> replicas,
                   const ImageSource& source, const std::function<Prediction(Network&, const ImageView&)>& predict,
                   const std::function<void(InferenceResult<Prediction>)>& on_result) {
  using Outcome = std::expected<InferenceResult<Prediction>, Error>;
  const auto replica_count = static_cast<int>(replicas.size());
  const Index remainder = source.image_count % replica_count;
  const Index replica_image_count = source.image_count - (2 * remainder <= replica_count ? remainder : 0);
  std::mutex local_mutex;
  if (!network_mutex) network_mutex = &local_mutex;
  const auto process_image = [&](Index image_index, int thread_index) -> Outcome {
    Network& replica = *replicas[thread_index];
    LoadResult image = try_load_image(source, image_index, replica.get_graph().input_shape.c);
    if (!image) return std::unexpected(image.error());
    InferenceResult<Prediction> result{.image_index = image_index, .image = *std::move(image)};
    const bool uses_replica = image_index < replica_image_count;
    const auto lock = lock_if_not_null(uses_replica ? nullptr : network_mutex);
    const Stopwatch stopwatch;
    result.prediction = predict(uses_replica ? replica : network, result.image.get_view());
    result.inference_seconds = stopwatch.get_elapsed_seconds() / (uses_replica ? replica_count : 1);
    return result;
  };
  Prefetcher<Outcome> outcomes(source.image_count, replica_count, 2 * replica_count + 1, process_image);
  Index result_count = 0;
  for (Index image_index = 0; image_index < source.image_count && !source.is_stop_requested(); ++image_index)
    if (Outcome outcome = outcomes.get_next()) {
      on_result(*std::move(outcome));
      ++result_count;
    } else {
      source.on_unreadable(image_index, outcome.error());
    }
  return result_count;
}

/// The batches are the tiles of one image.
Index detect_tiled_images(Network& network, const ImageSource& source, const DetectOptions& options,
                          const std::function<void(DetectionResult)>& on_result, std::mutex* network_mutex) {
  return for_each_image(source, network.get_graph().input_shape.c, [&](Index image_index, MaybeOwnedImage image) {
    DetectionResult result{.image_index = image_index, .image = std::move(image)};
    {
      const auto lock = lock_if_not_null(network_mutex);
      const Stopwatch stopwatch;
      result.prediction = detect_in_tiles(network, result.image.get_view(), options);
      result.inference_seconds = stopwatch.get_elapsed_seconds();
    }
    on_result(std::move(result));
  });
}

}  // namespace

ImageSource make_file_source(std::span<const Path> image_paths, int decoder_thread_count, LogCallback report_error) {
  return {.image_count = std::ssize(image_paths),
          .decoder_thread_count = decoder_thread_count,
          .load_image =
              [image_paths](Index image_index, int channel_count) {
                return MaybeOwnedImage{.owned_image = read_image(image_paths[image_index], channel_count)};
              },
          .on_unreadable = [report = std::move(report_error)](Index /*image_index*/,
                                                              const Error& error) { report(error.what()); }};
}

Index for_each_image(const ImageSource& source, int channel_count,
                     const std::function<void(Index image_index, MaybeOwnedImage image)>& on_image) {
  ImageReader reader(source, channel_count, /*batch_size=*/1);
  Index readable_count = 0;
  for (std::vector<LoadResult> batch; !(batch = reader.read_batch()).empty();)
    if (LoadResult& image = batch.front()) {
      on_image(reader.get_next_index() - 1, *std::move(image));
      ++readable_count;
    } else {
      source.on_unreadable(reader.get_next_index() - 1, image.error());
    }
  return readable_count;
}

Index detect_images(Network& network, const ImageSource& source, const DetectOptions& options,
                    const std::function<void(DetectionResult)>& on_result, std::mutex* network_mutex) {
  if (options.should_tile(network.get_graph()))
    return detect_tiled_images(network, source, options, on_result, network_mutex);
  const auto detect_image = [&](Network& replica, const ImageView& image) { return detect(replica, image, options); };
  if (!options.frame_averager)  // it needs the images in order
    if (const auto replicas = create_replicas(network, source, network_mutex); !replicas.empty())
      return run_replicas<Detections>(network, network_mutex, replicas, source, detect_image, on_result);
  return InferencePipeline(network, DetectionPredictor(network, options), source, on_result).run(network_mutex);
}

Index classify_images(Network& network, const ImageSource& source,
                      const std::function<void(ClassificationResult)>& on_result) {
  if (const auto replicas = create_replicas(network, source, nullptr); !replicas.empty())
    return run_replicas<std::vector<float>>(network, nullptr, replicas, source, classify, on_result);
  return InferencePipeline(network, ClassificationPredictor(network), source, on_result).run(nullptr);
}

}  // namespace nightjar
