#include <cstdlib>
#include <random>
#include <semaphore>

#include "base/error.hpp"
#include "net/http.hpp"
#include "net/listener.hpp"

namespace nightjar::http {
namespace {

constexpr int max_stream_count = 32, max_connection_count = max_stream_count + 8;
constexpr int bad_request = 400, unauthorized = 401, forbidden = 403, service_unavailable = 503;
constexpr std::chrono::seconds io_timeout{2};
constexpr std::size_t max_request_body_bytes = 1024, generated_token_length = 32;
constexpr const char* token_variable = "DARKNET_TOKEN";

/// Blocks the accept loop at max_connection_count. Further connections wait in the kernel's listen backlog, where they
/// use no resources of this process.
class BoundedThreadPool final : public httplib::TaskQueue {
 public:
  void enqueue(std::function<void()> task) override {
    free_slots_.acquire();
    pool_.enqueue([this, queued_task = std::move(task)] {
      queued_task();
      free_slots_.release();
    });
  }

  void shutdown() override { pool_.shutdown(); }

 private:
  std::counting_semaphore<> free_slots_{max_connection_count};
  httplib::ThreadPool pool_{max_connection_count};
};

/// The running time does not depend on the position of the first mismatch.
bool equals_constant_time(std::string_view actual, std::string_view expected) {
  std::size_t difference = actual.size() ^ expected.size();
  for (std::size_t i = 0; i < actual.size(); ++i) difference |= actual[i] != expected[i % expected.size()] ? 1 : 0;
  return difference == 0;
}

/// Rejects the ways in which another site can reach a loopback port through the user's browser: DNS rebinding (Host),
/// a cross-origin script (Origin), and embedding the stream (Sec-Fetch-Site). Top-level navigation is allowed.
bool is_local_request(const httplib::Request& request) {
  const std::string host = request.get_header_value("Host");
  const std::string host_name = host.substr(0, host.ends_with(']') ? host.size() : host.rfind(':'));
  const std::string fetch_site = request.get_header_value("Sec-Fetch-Site");
  // The suffix "-site" matches cross-site and same-site, but not same-origin or none.
  return (host_name.empty() || host_name == "127.0.0.1" || host_name == "localhost" || host_name == "[::1]") &&
         (!request.has_header("Origin") || request.get_header_value("Origin") == "http://" + host) &&
         (!fetch_site.ends_with("-site") || request.get_header_value("Sec-Fetch-Dest") == "document");
}

class RouteServer final : public Server {
 public:
  RouteServer(AccessOptions access, int port, std::vector<Route> routes)
      : access_(std::move(access)), routes_(std::move(routes)) {
    httplib::Server& server = listener_.server;
    server.new_task_queue = [] { return new BoundedThreadPool; };
    // One request per connection, since an idle keep-alive connection would occupy a thread of the pool.
    server.set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_tcp_nodelay(true);
    server.set_read_timeout(io_timeout).set_write_timeout(io_timeout).set_payload_max_length(max_request_body_bytes);
    server.set_default_headers({{"Cache-Control", "no-cache, no-store, private"},
                                {"Pragma", "no-cache"},
                                {"Referrer-Policy", "no-referrer"},
                                {"X-Content-Type-Options", "nosniff"}});
    server.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      return authorize_request(request, response) ? httplib::Server::HandlerResponse::Unhandled
                                                  : httplib::Server::HandlerResponse::Handled;
    });
    for (const Route& route : routes_) {
      const auto handle_request = [this, &route](const httplib::Request& request, httplib::Response& response) {
        if (route.stream) {
          start_streaming(*route.stream, response);
        } else if (const auto body = route.handler(request.body)) {
          response.set_header("X-Frame-Options", "DENY");
          response.set_content(*body, route.content_type);
        } else {
          response.status = bad_request;
        }
      };
      route.is_post ? server.Post(route.path, handle_request) : server.Get(route.path, handle_request);
    }
    if (listener_.start(access_.address, port) < 0)
      throw Error("cannot listen on port {} of {}; if another program is using it, choose another port{}", port,
                  access_.address,
                  access_.is_loopback() ? "" : ". The address must belong to a local network interface");
  }

  RouteServer(const RouteServer&) = delete;
  RouteServer& operator=(const RouteServer&) = delete;

  ~RouteServer() override {
    for (const Route& route : routes_)
      if (route.stream) route.stream->close();
  }

 private:
  static bool reject_request(httplib::Response& response, int status, const char* reason) {
    response.status = status;
    response.set_content(reason, "text/plain");
    return false;
  }

  bool authorize_request(const httplib::Request& request, httplib::Response& response) const {
    // The payload length limit is not enforced for a chunked or compressed body.
    if (request.has_header("Transfer-Encoding") || request.has_header("Content-Encoding") ||
        (request.method != "GET" && request.method != "HEAD" && !request.has_header("Content-Length")))
      return reject_request(response, bad_request,
                            "A request body must have a Content-Length, and must not be chunked or compressed.\n");
    if (access_.token.empty())
      return is_local_request(request) ||
             reject_request(response, forbidden, "Only same-origin requests to localhost are allowed; see -bind.\n");
    return equals_constant_time(request.get_param_value("token"), access_.token) ||
           equals_constant_time(request.get_header_value("Authorization"), "Bearer " + access_.token) ||
           reject_request(response, unauthorized, "Add ?token= and the token that was printed at startup.\n");
  }

  void start_streaming(BroadcastStream& stream, httplib::Response& response) {
    if (++stream_count_ > max_stream_count) {
      --stream_count_;
      reject_request(response, service_unavailable, "There are too many clients.\n");
      return;
    }
    response.set_content_provider(
        stream.get_content_type(),
        [reader = std::make_shared<BroadcastStream::Reader>(stream)](std::size_t /*offset*/, httplib::DataSink& sink) {
          const std::string bytes = reader->read();
          const bool is_writable = bytes.empty() ? sink.is_writable() : sink.write(bytes.data(), bytes.size());
          if (reader->has_ended()) sink.done();
          return is_writable;
        },
        [this](bool /*success*/) { --stream_count_; });
  }

  AccessOptions access_;
  std::vector<Route> routes_;
  std::atomic<int> stream_count_ = 0;
  Listener listener_;
};

}  // namespace

void resolve_token(AccessOptions& access) {
  if (const char* environment_token = std::getenv(token_variable); environment_token && access.token.empty())
    access.token = environment_token;
  if (access.token.empty() && !access.is_loopback())
    for (std::random_device entropy; access.token.size() < generated_token_length;)
      access.token += format_text("{:08x}", entropy());
  if (!std::ranges::all_of(access.token, [](unsigned char c) { return std::isalnum(c) || c == '-' || c == '_'; }))
    throw Error("a token may contain only letters, digits, - and _");
  setenv(token_variable, access.token.c_str(), 1);
}

std::unique_ptr<Server> start_server(const AccessOptions& access, int port, std::vector<Route> routes) {
  return std::make_unique<RouteServer>(access, port, std::move(routes));
}

}  // namespace nightjar::http
