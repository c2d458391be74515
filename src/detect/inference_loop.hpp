#pragma once

// The inference loop over a sequence of images: prefetching, batching, and the policy for unreadable images.
//
// Each image produces exactly one callback, on the calling thread and in index order: the result callback, or
// ImageSource::on_unreadable, after which the loop continues. Any other error, and any exception from a callback, ends
// the loop and propagates. Callbacks must not use the network, which may hold a later image or none.
//
// Images are decoded on background threads. While a GPU runs the forward pass of one batch, the calling thread
// postprocesses and delivers the previous batch, and uploads the next one. It waits for the GPU once per batch.
// On the CPU, a long sequence is divided among replicas of the network, which share its weights.

#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "detect/detect.hpp"
#include "image/image.hpp"

namespace nightjar {

/// A sequence of images that are loaded on demand.
struct ImageSource {
  Index image_count = 0;
  /// Upper limit on the background threads that call load_image, and on those that postprocess a batch. With 0, the
  /// calling thread does both.
  int decoder_thread_count = 0;
  /// Throws Error if the image is unreadable.
  std::function<MaybeOwnedImage(Index image_index, int channel_count)> load_image;
  /// Called in place of the result callback for an unreadable image.
  std::function<void(Index image_index, const Error& error)> on_unreadable;
  /// Optional. Once it returns true, no further batch is read.
  std::function<bool()> should_stop;

  [[nodiscard]] bool is_stop_requested() const { return should_stop && should_stop(); }
};

/// Returns a source of image files that passes the error message of an unreadable file to `report_error`.
/// `image_paths` must outlive the source.
ImageSource make_file_source(std::span<const Path> image_paths, int decoder_thread_count, LogCallback report_error);

/// Calls on_image for each readable image in order, on the calling thread, and returns the number of calls.
Index for_each_image(const ImageSource& source, int channel_count,
                     const std::function<void(Index image_index, MaybeOwnedImage image)>& on_image);

template <class Prediction>
struct InferenceResult {
  Index image_index = 0;
  MaybeOwnedImage image;
  Prediction prediction;
  double inference_seconds = 0;  // batch time / image count, from preprocessing to the prediction
};

using DetectionResult = InferenceResult<Detections>;
/// The prediction is the score of each class.
using ClassificationResult = InferenceResult<std::vector<float>>;

/// Runs detect() on each readable image, and returns the number of results. If `network_mutex` is not null, it is held
/// while `network` runs. It is released after each batch on the CPU, and after a few overlapped batches on a GPU.
Index detect_images(Network& network, const ImageSource& source, const DetectOptions& options,
                    const std::function<void(DetectionResult)>& on_result, std::mutex* network_mutex = nullptr);

/// Runs classify() on each readable image, and returns the number of results.
Index classify_images(Network& network, const ImageSource& source,
                      const std::function<void(ClassificationResult)>& on_result);

}  // namespace nightjar
