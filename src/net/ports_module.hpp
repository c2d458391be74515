#pragma once

namespace nightjar::http {

/// The library's HTTP server is in a module, so that applications which only run detection do not load it. This is the
/// type of the module's only exported symbol. It appends `json` to the JSON array streamed on 127.0.0.1:`port`, and
/// returns null on success, or an error message.
using JsonPortSender = const char*(int port, const char* json);
constexpr const char* json_port_symbol = "nightjar_send_to_json_port";

}  // namespace nightjar::http
