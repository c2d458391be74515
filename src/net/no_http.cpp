#include "base/error.hpp"
#include "net/http.hpp"

namespace nightjar::http {
namespace {

[[noreturn]] void throw_unsupported() {
  throw Error("this build has no HTTP; that needs Linux and libcpp-httplib-dev");
}

}  // namespace

void resolve_token(AccessOptions& /*access*/) { throw_unsupported(); }
// NOLINTNEXTLINE(performance-unnecessary-value-param): the definition in http_server.cpp stores the routes
std::unique_ptr<Server> start_server(const AccessOptions& /*access*/, int /*port*/, std::vector<Route> /*routes*/) {
  throw_unsupported();
}
std::function<std::string(const std::string&)> create_json_poster(const std::string& /*url*/) { throw_unsupported(); }

}  // namespace nightjar::http
