#pragma once

#include <httplib.h>

#include <thread>

namespace nightjar::http {

/// Runs an httplib::Server on its own thread. Register the handlers on `server`, then call start().
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { server.stop(); }

  /// Returns the bound port, or -1 on failure. A `port` of 0 selects any free port.
  int start(const std::string& address, int port) {
    server.set_socket_options([](int socket) {
      // The default, SO_REUSEPORT, would let two programs share a port.
      const int enabled = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled);
      // With automatic sizing, the send buffer would hold seconds of video for a slow client.
      const int buffer_bytes = 128 << 10;
      setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
      fcntl(socket, F_SETFD, FD_CLOEXEC);
    });
    const int bound_port = port == 0                            ? server.bind_to_any_port(address)
                           : server.bind_to_port(address, port) ? port
                                                                : -1;
    if (bound_port < 0) return bound_port;
    thread_ = std::jthread([this] { server.listen_after_bind(); });
    while (!server.is_running()) std::this_thread::yield();  // stop() has no effect before this
    return bound_port;
  }

  httplib::Server server;

 private:
  std::jthread thread_;
};

}  // namespace nightjar::http
