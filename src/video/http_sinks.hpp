#pragma once

#include "video/frame.hpp"
#include "video/frame_processor.hpp"
#include "video/preview_server.hpp"

namespace nightjar {

/// Serves the web page and the MJPEG and JSON streams. The page's slider sets `processor.score_threshold`.
std::unique_ptr<FrameSink> create_preview_sink(const PreviewOptions& options, const FrameSource& source,
                                               FrameProcessor& processor, std::span<const std::string> class_names,
                                               const LogCallback& log_info);

/// POSTs each frame's JSON to `url` without blocking the caller. finish() throws if any frame was not delivered.
std::unique_ptr<FrameSink> create_http_post_sink(const std::string& url, std::span<const std::string> class_names,
                                                 LogCallback warn);

}  // namespace nightjar
