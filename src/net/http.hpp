#pragma once

// HTTP server and client. Implemented by http_server.cpp and http_client.cpp, or by no_http.cpp.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "net/broadcast_stream.hpp"

namespace nightjar::http {

/// The bind address and the authentication token of a server.
struct AccessOptions {
  std::string address = "127.0.0.1";
  std::string token;

  [[nodiscard]] bool is_loopback() const {
    return address == "127.0.0.1" || address == "::1" || address == "localhost";
  }
};

/// If `access.token` is empty, takes it from DARKNET_TOKEN, or else generates one if the address is not loopback.
/// Exports the result as DARKNET_TOKEN, so that child processes use the same token.
void resolve_token(AccessOptions& access);

/// Exactly one of `stream` and `handler` is set.
struct Route {
  std::string path = ".*";  // a regular expression
  BroadcastStream* stream = nullptr;
  const char* content_type = nullptr;
  /// Maps the request body to the response body, or to nullopt for status 400. May be called from any thread.
  std::function<std::optional<std::string>(const std::string&)> handler;
  bool is_post = false;
};

struct Server {
  virtual ~Server() = default;
};

/// The server runs until the result is destroyed, which also closes the streams of `routes`.
std::unique_ptr<Server> start_server(const AccessOptions& access, int port, std::vector<Route> routes);

/// Returns a function that POSTs JSON to `url`, which is [http[s]://][user:password@]host[:port][/path]. That function
/// returns an error message, or an empty string on success.
std::function<std::string(const std::string& json)> create_json_poster(const std::string& url);

}  // namespace nightjar::http
