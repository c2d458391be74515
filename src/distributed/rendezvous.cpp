// A write-once key-value store over HTTP. Gloo's own stores need a shared directory or Redis.

#include <httplib.h>

#include <map>
#include <mutex>
#include <thread>

#include "backend/device_group.hpp"
#include "distributed/rendezvous.hpp"
#include "net/listener.hpp"

namespace nightjar {
namespace {

constexpr int http_ok = 200, http_not_found = 404, http_conflict = 409;
constexpr std::size_t max_key_count = 1 << 16, max_value_bytes = 1 << 20;

class HttpRendezvousServer final : public RendezvousServer {
 public:
  HttpRendezvousServer(const std::string& address, int port) {
    listener_.server.set_payload_max_length(max_value_bytes);
    listener_.server.Put(".*", [this](const httplib::Request& request, httplib::Response& response) {
      const std::scoped_lock lock(mutex_);
      const bool is_stored =
          table_.size() < max_key_count && table_.try_emplace(request.path, request.body).first->second == request.body;
      response.status = is_stored ? http_ok : http_conflict;
    });
    listener_.server.Get(".*", [this](const httplib::Request& request, httplib::Response& response) {
      const std::scoped_lock lock(mutex_);
      response.status = table_.contains(request.path) ? http_ok : http_not_found;
      if (response.status == http_ok) response.set_content(table_[request.path], "application/octet-stream");
    });
    port_ = listener_.start(address, port);
    if (port_ < 0)
      throw Error("cannot listen on {}:{}; if the port is in use, choose another one with -rendezvous", address, port);
  }

  [[nodiscard]] int get_port() const override { return port_; }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> table_;
  int port_;
  http::Listener listener_;
};

/// Repeats `send_request` with linear backoff until it succeeds, and returns the response body. Gloo's keys are ranks,
/// so the error messages report `key` as one.
template <class SendRequest>
std::string retry_request(const RendezvousEndpoint& endpoint, const std::string& key, std::chrono::seconds timeout,
                          const SendRequest& send_request) {
  httplib::Client client(endpoint.host, endpoint.port);
  client.set_connection_timeout(/*sec=*/1);
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (int attempt = 1;; ++attempt) {
    const httplib::Result result = send_request(client, format_text("/{}/{}", endpoint.key_prefix, key));
    if (result && result->status == http_ok) return result->body;
    if (result && result->status == http_conflict)
      throw Error("another worker at {}:{} also has rank {}; give each machine a unique -rank", endpoint.host,
                  endpoint.port, key);
    if (std::chrono::steady_clock::now() > deadline)
      throw PeerLost(
          /*timed_out=*/true,
          result
              ? format_text("worker {} did not connect to {}:{} within {}; every machine needs the same -machines "
                            "and number of workers",
                            key, endpoint.host, endpoint.port, timeout)
              : format_text("the rendezvous {}:{} did not respond within {}", endpoint.host, endpoint.port, timeout));
    std::this_thread::sleep_for(std::chrono::milliseconds(std::min(2 * attempt, 200)));
  }
}

}  // namespace

std::unique_ptr<RendezvousServer> start_rendezvous_server(const std::string& address, int port) {
  return std::make_unique<HttpRendezvousServer>(address, port);
}

void set_rendezvous_value(const RendezvousEndpoint& endpoint, const std::string& key, const std::string& value,
                          std::chrono::seconds timeout) {
  retry_request(endpoint, key, timeout, [&](httplib::Client& client, const std::string& path) {
    return client.Put(path, value, "application/octet-stream");
  });
}

std::string get_rendezvous_value(const RendezvousEndpoint& endpoint, const std::string& key,
                                 std::chrono::seconds timeout) {
  return retry_request(endpoint, key, timeout,
                       [](httplib::Client& client, const std::string& path) { return client.Get(path); });
}

}  // namespace nightjar
