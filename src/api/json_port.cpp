#include "api/json_port.hpp"

#include <string>

#include "base/error.hpp"
#include "base/system.hpp"
#include "config/build_config.hpp"
#include "net/ports_module.hpp"

namespace nightjar::api {

void send_to_json_port(int port, const char* text) {
  if (port < 1 || port > 65535) throw Error("the port must be from 1 to 65535, not {}", port);
  const std::string module_filename = build_config::http_module;
  if (module_filename.empty())
    throw Error("this build has no HTTP server, which requires Linux and libcpp-httplib-dev");
  auto* send_json =
      reinterpret_cast<http::JsonPortSender*>(os::load_library_symbol(module_filename.c_str(), http::json_port_symbol));
  if (!send_json)
    throw Error("cannot load the HTTP server: {}; {} must be in the library's directory", os::get_library_error(),
                module_filename);
  if (const char* error_message = send_json(port, text)) throw Error("port {} of 127.0.0.1: {}", port, error_message);
}

}  // namespace nightjar::api
