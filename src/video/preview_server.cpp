#include "video/preview_server.hpp"

#include "base/text.hpp"

extern "C" const char nightjar_page[];

namespace nightjar {
namespace {

/// Token-bucket rate limit of the MJPEG stream: slightly above a camera's 30 FPS, with a burst of one extra frame.
constexpr double max_stream_fps = 31, token_bucket_capacity = 2;

std::vector<http::Route> make_page_routes(http::BroadcastStream& mjpeg_stream, const PageCallbacks& callbacks) {
  const auto handle_threshold_request = [callbacks](const std::string& body) -> std::optional<std::string> {
    const double threshold = parse_number(body).value_or(-1);
    if (!callbacks.set_threshold || threshold < .01 || threshold > 1) return std::nullopt;
    callbacks.set_threshold(static_cast<float>(threshold));
    return "";
  };
  return {{.path = "/",
           .content_type = "text/html; charset=utf-8",
           .handler = [](const std::string& /*body*/) { return static_cast<const char*>(nightjar_page); }},
          {.path = "/video", .stream = &mjpeg_stream},
          {.path = "/status",
           .content_type = "application/json; charset=utf-8",
           .handler = [callbacks](const std::string& /*body*/) { return callbacks.get_status_json(); }},
          {.path = "/threshold", .content_type = "text/plain", .handler = handle_threshold_request, .is_post = true}};
}

}  // namespace

PreviewServer::PreviewServer(const PreviewOptions& options, int jpeg_quality, const PageCallbacks& callbacks,
                             const LogCallback& log_info)
    : jpeg_quality_(jpeg_quality) {
  const http::AccessOptions& access = options.access;
  const auto listen_on_port = [&](std::string_view description, int port, std::vector<http::Route> routes) {
    if (port == 0) return;
    servers_.push_back(http::start_server(access, port, std::move(routes)));
    log_info(format_text("{} is at http://{}:{}/{}{}", description,
                         access.address.contains(':') ? "[" + access.address + "]" : access.address, port,
                         access.token.empty() ? "" : "?token=", access.token));
  };
  listen_on_port("The page", options.web_port, make_page_routes(mjpeg_stream_, callbacks));
  listen_on_port("The MJPEG stream", options.mjpeg_port, {{.stream = &mjpeg_stream_}});
  listen_on_port("The JSON stream", options.json_port, {{.stream = &json_stream_}});
}

void PreviewServer::publish_image(std::shared_future<Image> image) {
  available_tokens_ =
      std::min(available_tokens_ + std::exchange(since_token_refill_, {}).get_elapsed_seconds() * max_stream_fps,
               token_bucket_capacity);
  if (available_tokens_ < 1) return;
  available_tokens_ -= 1;
  mjpeg_stream_.publish(
      [lazy_image = std::move(image), quality = jpeg_quality_] { return encode_jpeg(lazy_image.get(), quality); });
}

void PreviewServer::publish_json(const std::function<std::string()>& make_json) {
  if (json_stream_.has_clients()) json_stream_.publish([json_text = make_json()] { return json_text; });
}

}  // namespace nightjar
