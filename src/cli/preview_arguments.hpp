#pragma once

#include "cli/argument_parser.hpp"
#include "video/preview_server.hpp"

namespace nightjar::cli {

/// Adds the flags for the preview web page, the MJPEG stream and access control.
inline void add_preview_options(ArgumentParser& parser, PreviewOptions& options) {
  parser.add_int_option("web", options.web_port, 1, 65535, "Serve a preview web page on this port");
  parser.add_int_option("mjpeg_port", options.mjpeg_port, 1, 65535, "Serve an MJPEG stream on this port");
  parser.add_string_option("bind", options.access.address,
                           "Listen on this address; remote clients need the access token");
  parser.add_string_option("token", options.access.token,
                           "Access token (default: DARKNET_TOKEN, or a generated one, which is printed)");
}

/// Call after parsing. Resolves the access token, and rejects -bind and -token if no port is served.
inline void finalize_preview_options(PreviewOptions& options) {
  if (options.has_any_port()) {
    http::resolve_token(options.access);
  } else if (!options.access.is_loopback() || !options.access.token.empty()) {
    throw UsageError("-bind and -token require a port, such as -web 8080");
  }
}

}  // namespace nightjar::cli
