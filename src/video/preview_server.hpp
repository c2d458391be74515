#pragma once

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "image/image.hpp"
#include "net/http.hpp"

namespace nightjar {

/// A port of 0 disables its server.
struct PreviewOptions {
  int web_port = 0, mjpeg_port = 0, json_port = 0;
  http::AccessOptions access;

  [[nodiscard]] bool has_any_port() const { return web_port > 0 || mjpeg_port > 0 || json_port > 0; }
};

/// The callbacks that a command provides for the web page. They may be called from any thread.
struct PageCallbacks {
  std::function<std::string()> get_status_json;  // the JSON that page.html displays
  std::function<void(float)> set_threshold;
};

/// The HTTP servers of a command: the web page, and Darknet's MJPEG and JSON streams.
class PreviewServer {
 public:
  /// Logs the URL of each server to `log_info`.
  PreviewServer(const PreviewOptions& options, int jpeg_quality, const PageCallbacks& callbacks,
                const LogCallback& log_info);

  /// Adds `image` to the MJPEG stream, or drops it above about 30 FPS. It is encoded only if a client reads it.
  void publish_image(std::shared_future<Image> image);
  /// Adds a frame to the JSON stream. Calls `make_json` synchronously, and only if a client is connected.
  void publish_json(const std::function<std::string()>& make_json);

 private:
  int jpeg_quality_;
  Stopwatch since_token_refill_;
  double available_tokens_ = 1;
  http::BroadcastStream mjpeg_stream_{http::BroadcastStream::Format::mjpeg},
      json_stream_{http::BroadcastStream::Format::json_array};
  std::vector<std::unique_ptr<http::Server>> servers_;
};

}  // namespace nightjar
