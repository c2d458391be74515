// The shared library module that serves the library's JSON streams, one for each TCP port.

#include <unistd.h>

#include <map>
#include <utility>

#include "base/error.hpp"
#include "net/http.hpp"
#include "net/ports_module.hpp"

namespace nightjar::http {
namespace {

class JsonPortRegistry {
 public:
  JsonPortRegistry() = default;
  JsonPortRegistry(const JsonPortRegistry&) = delete;
  JsonPortRegistry& operator=(const JsonPortRegistry&) = delete;
  ~JsonPortRegistry() { abandon_ports_if_forked(); }

  void send(int port_number, const char* json) {
    const std::scoped_lock lock(mutex_);
    abandon_ports_if_forked();
    Port& port = ports_[port_number];
    if (!port.server) port.server = start_server({}, port_number, {{.stream = &port.stream}});
    if (port.stream.has_clients()) port.stream.publish([json_copy = std::string(json)] { return json_copy; });
  }

 private:
  struct Port {
    BroadcastStream stream{BroadcastStream::Format::json_array};
    std::unique_ptr<Server> server;
  };

  /// A forked child does not inherit the server threads and cannot join them, so it leaks the servers.
  void abandon_ports_if_forked() {
    if (std::exchange(owner_pid_, getpid()) != getpid()) std::construct_at(&ports_);  // skips the destructor
  }

  std::mutex mutex_;
  pid_t owner_pid_ = getpid();
  std::map<int, Port> ports_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] JsonPortSender nightjar_send_to_json_port;

const char* nightjar_send_to_json_port(int port, const char* json) try {
  static JsonPortRegistry registry;
  registry.send(port, json);
  return nullptr;
} catch (const Error&) {
  return "cannot listen on the port; if another program is using it, choose another port";
} catch (...) {
  return "out of memory or threads";
}

}  // namespace nightjar::http
