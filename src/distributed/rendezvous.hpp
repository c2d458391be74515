#pragma once

// Worker discovery. Implemented by rendezvous.cpp, or by no_gloo.cpp without Gloo.

#include <chrono>
#include <memory>
#include <string>

namespace nightjar {

/// The address of the key-value store through which workers exchange their network addresses.
struct RendezvousEndpoint {
  std::string host;
  int port = 0;
  /// Prepended to every key, to isolate the workers of one attempt from those of other attempts and runs.
  std::string key_prefix;
};

/// Serves the rendezvous key-value store until it is destroyed.
class RendezvousServer {
 public:
  virtual ~RendezvousServer() = default;
  [[nodiscard]] virtual int get_port() const = 0;
};

/// Port 0 selects any free port.
std::unique_ptr<RendezvousServer> start_rendezvous_server(const std::string& address, int port);

/// Both functions retry until the server is reachable and, for a get, the key exists.
/// They throw PeerLost after `timeout`.
void set_rendezvous_value(const RendezvousEndpoint& endpoint, const std::string& key, const std::string& value,
                          std::chrono::seconds timeout);
std::string get_rendezvous_value(const RendezvousEndpoint& endpoint, const std::string& key,
                                 std::chrono::seconds timeout);

}  // namespace nightjar
