#include "video/http_sinks.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "data/json_output.hpp"
#include "detect/darknet_json.hpp"
#include "video/bounded_queue.hpp"

namespace nightjar {
namespace {

/// Darknet's quality for the MJPEG stream, and a higher one if the web page is enabled.
constexpr int stream_jpeg_quality = 40, page_jpeg_quality = 75;
constexpr std::size_t max_queued_posts = 4096;
/// After a failed POST, frames are discarded and counted as failed for this long.
constexpr double retry_interval_seconds = 2;

class PreviewSink final : public FrameSink {
 public:
  PreviewSink(const PreviewOptions& options, const FrameSource& source, FrameProcessor& processor,
              std::span<const std::string> class_names, const LogCallback& log_info)
      : source_(source),
        processor_(processor),
        class_names_(class_names),
        preview_server_(options, options.web_port > 0 ? page_jpeg_quality : stream_jpeg_quality,
                        {.get_status_json = [this] { return format_status_json(); },
                         .set_threshold =
                             [&processor, log_info](float threshold) {
                               processor.score_threshold = threshold;
                               log_info(format_text("The web page set the threshold to {:.2f}", threshold));
                             }},
                        log_info) {}

  void write_frame(const SharedFrame& frame) override {
    preview_server_.publish_image(frame->annotated_image);
    preview_server_.publish_json(
        [&] { return format_json_frame(frame->id, frame->source_label, frame->detections, class_names_); });
    const std::scoped_lock lock(mutex_);
    latest_frame_ = frame;
    latency_seconds_ = frame->since_capture.get_elapsed_seconds();
  }

 private:
  std::string format_status_json() {
    const std::scoped_lock lock(mutex_);
    std::map<int, int> class_counts;
    for (const DetectedObject& object : latest_frame_->objects) ++class_counts[object.scores[0].class_id];
    nlohmann::json classes = nlohmann::json::array();
    for (const auto& [class_id, count] : class_counts)
      classes.push_back({{"name", class_names_[class_id]}, {"count", count}});
    return serialize_json(nlohmann::json{{"source", source_.get_info().name},
                                         {"connected", source_.is_connected()},
                                         {"frame", latest_frame_->id},
                                         {"frames", source_.get_info().frame_count},
                                         {"dropped", source_.get_dropped_count()},
                                         {"rate", round_to_decimals(latest_frame_->fps, 1)},
                                         {"delay_ms", round_to_decimals(1000 * latency_seconds_, 1)},
                                         {"threshold", round_to_decimals(processor_.score_threshold.load(), 3)},
                                         {"classes", classes}});
  }

  const FrameSource& source_;
  const FrameProcessor& processor_;
  std::span<const std::string> class_names_;
  std::mutex mutex_;
  SharedFrame latest_frame_ = std::make_shared<const Frame>();
  double latency_seconds_ = 0;
  // Declared last, so that its threads are joined before the other members are destroyed.
  PreviewServer preview_server_;
};

/// Queues JSON strings and not frames, whose images would exhaust memory while the server is slow.
class HttpPostSink final : public FrameSink {
 public:
  HttpPostSink(const std::string& url, std::span<const std::string> class_names, LogCallback warn)
      : post_json_(http::create_json_poster(url)),
        redacted_url_(redact_url(url)),
        class_names_(class_names),
        warn_(std::move(warn)),
        worker_(std::async(std::launch::async, [this] { run_post_loop(); })) {}
  HttpPostSink(const HttpPostSink&) = delete;
  HttpPostSink& operator=(const HttpPostSink&) = delete;
  ~HttpPostSink() override { queue_.close(); }

  void write_frame(const SharedFrame& frame) override {
    queue_.push(format_json_frame(frame->id, frame->source_label, frame->detections, class_names_));
  }

  void finish() override {
    queue_.close();
    worker_.get();
    if (const Index lost_count = failed_count_ + queue_.get_dropped_count(); lost_count > 0)
      throw Error("{} frames could not be posted to {}", lost_count, redacted_url_);
  }

 private:
  void run_post_loop() {
    std::optional<Stopwatch> since_failure;
    while (const auto json = queue_.pop()) {
      if (!since_failure || since_failure->get_elapsed_seconds() > retry_interval_seconds) {
        const std::string error_message = post_json_(*json);
        if (!error_message.empty() && !since_failure)
          warn_(format_text("cannot post to {}: {}", redacted_url_, error_message));
        since_failure = error_message.empty() ? std::nullopt : std::optional(Stopwatch());
      }
      if (since_failure) ++failed_count_;
    }
  }

  std::function<std::string(const std::string&)> post_json_;
  std::string redacted_url_;
  std::span<const std::string> class_names_;
  LogCallback warn_;
  BoundedQueue<std::string> queue_{max_queued_posts, OverflowPolicy::drop_oldest};
  Index failed_count_ = 0;
  std::future<void> worker_;
};

}  // namespace

std::unique_ptr<FrameSink> create_preview_sink(const PreviewOptions& options, const FrameSource& source,
                                               FrameProcessor& processor, std::span<const std::string> class_names,
                                               const LogCallback& log_info) {
  return std::make_unique<PreviewSink>(options, source, processor, class_names, log_info);
}

std::unique_ptr<FrameSink> create_http_post_sink(const std::string& url, std::span<const std::string> class_names,
                                                 LogCallback warn) {
  return std::make_unique<HttpPostSink>(url, class_names, std::move(warn));
}

}  // namespace nightjar
