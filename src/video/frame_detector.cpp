#include "video/frame_detector.hpp"

#include <algorithm>
#include <future>
#include <limits>
#include <thread>

#include "detect/classify.hpp"
#include "video/bounded_queue.hpp"

namespace nightjar {
namespace {

class DirectDetector final : public FrameDetector {
 public:
  explicit DirectDetector(Network& network) : network_(network) {}

  Detections detect_frame(const Image& image, const DetectOptions& options, int top_k) override {
    if (const int channel_count = network_.get_graph().input_shape.c; channel_count != image.c)
      return detect_frame(image.convert_channels(channel_count), options, top_k);
    if (!network_.get_graph().is_classifier()) return detect(network_, image.get_view(), options);
    return {.candidates = {{.box = {.x = .5F, .y = .5F, .w = 1, .h = 1}}},
            .scores = get_top_k_classes(classify(network_, image.get_view()), top_k)};
  }

 private:
  Network& network_;
};

class BatchingDetector final : public FrameDetector {
 public:
  explicit BatchingDetector(Network& network) : network_(network), worker_([this] { run_batches(); }) {}
  BatchingDetector(const BatchingDetector&) = delete;
  BatchingDetector& operator=(const BatchingDetector&) = delete;
  ~BatchingDetector() override { queue_.close(); }

  Detections detect_frame(const Image& image, const DetectOptions& options, int top_k) override {
    const Graph& graph = network_.get_graph();
    if (graph.input_shape.c != image.c)
      return detect_frame(image.convert_channels(graph.input_shape.c), options, top_k);
    if (graph.is_classifier() || options.should_tile(graph)) {
      Detections detections;
      submit_request(
          {.unbatched_task = [&] { detections = DirectDetector(network_).detect_frame(image, options, top_k); }});
      return detections;
    }
    const DetectionPredictor predictor(network_, options);
    DetectionPredictor::Output output = submit_request({.image = image.get_view(),
                                                        .content_rect = predictor.get_content_rect(image.get_view()),
                                                        .threshold = predictor.get_candidate_threshold()});
    predictor.average_over_frames(output);
    return predictor.postprocess(output, image.get_view());
  }

 private:
  struct Request {
    ImageView image;
    Rect content_rect;
    float threshold = 1;
    /// If set, the request is this function and not an image. All requests of one network are of the same kind.
    std::function<void()> unbatched_task;
    std::promise<DetectionPredictor::Output> result;
  };

  DetectionPredictor::Output submit_request(Request request) {
    std::future<DetectionPredictor::Output> result = request.result.get_future();
    queue_.push(std::move(request));
    return result.get();
  }

  void run_batches() {
    while (std::optional<Request> request = queue_.pop()) {
      std::vector<Request> batch;
      batch.push_back(*std::move(request));
      while (!batch[0].unbatched_task && std::ssize(batch) < network_.get_batch_size()) {
        std::optional<Request> waiting_request = queue_.pop(std::chrono::milliseconds(0));
        if (!waiting_request) break;
        batch.push_back(*std::move(waiting_request));
      }
      try {
        std::vector<DetectionPredictor::Output> outputs = run_batch(batch);
        for (std::size_t i = 0; i < batch.size(); ++i) batch[i].result.set_value(std::move(outputs[i]));
      } catch (...) {
        for (Request& failed_request : batch) failed_request.result.set_exception(std::current_exception());
      }
    }
  }

  std::vector<DetectionPredictor::Output> run_batch(std::span<const Request> batch) {
    if (batch[0].unbatched_task) {
      batch[0].unbatched_task();
      return std::vector<DetectionPredictor::Output>(1);
    }
    for (int i = 0; i < std::ssize(batch); ++i) network_.set_input(i, batch[i].image, batch[i].content_rect);
    const float threshold = std::ranges::min_element(batch, {}, &Request::threshold)->threshold;
    for (;;) {  // repeats if finish_forward() reports that the pass must run again, as after an FP16 overflow
      network_.start_forward(static_cast<int>(batch.size()), threshold);
      if (auto outputs = network_.find_batch_candidates(threshold); network_.finish_forward()) return outputs;
    }
  }

  Network& network_;
  BoundedQueue<Request> queue_{std::numeric_limits<std::size_t>::max(), OverflowPolicy::block};
  std::jthread worker_;
};

}  // namespace

std::unique_ptr<FrameDetector> create_direct_detector(Network& network) {
  return std::make_unique<DirectDetector>(network);
}

std::unique_ptr<FrameDetector> create_batching_detector(Network& network) {
  return std::make_unique<BatchingDetector>(network);
}

}  // namespace nightjar
