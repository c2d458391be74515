#include "distributed/connections.hpp"

namespace nightjar {
namespace {

[[noreturn]] void throw_gloo_unavailable() {
  throw Error(
      "this build cannot train with several workers; on Linux, run 'make deps', or apt-get install libgloo-dev "
      "libcpp-httplib-dev, and then make");
}

}  // namespace

bool has_gloo() { return false; }

std::unique_ptr<RendezvousServer> start_rendezvous_server(const std::string& /*address*/, int /*port*/) {
  throw_gloo_unavailable();
}
std::unique_ptr<HostTransport> connect_workers(const ProcessGroupOptions& /*group_options*/) {
  throw_gloo_unavailable();
}

}  // namespace nightjar
