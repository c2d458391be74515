#pragma once

namespace nightjar::api {

/// Appends `text` to the JSON array streamed at 127.0.0.1:`port`. The server runs from the first call until exit.
void send_to_json_port(int port, const char* text);

}  // namespace nightjar::api
