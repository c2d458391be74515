#include <httplib.h>

#include "base/error.hpp"
#include "net/http.hpp"

namespace nightjar::http {

std::function<std::string(const std::string&)> create_json_poster(const std::string& url) {
  constexpr std::size_t max_url_length = 2000;  // std::regex_match recurses for each character
  constexpr int scheme_group = 1, user_group = 2, password_group = 3, host_and_port_group = 4, path_group = 5;
  static const std::regex url_pattern(
      R"((https?://)?(?:([^:/@]*):([^/]*)@)?((?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)(/.*)?)");
  std::smatch url_parts;
  if (url.size() > max_url_length || !std::regex_match(url, url_parts, url_pattern))
    throw Error("-http_post_host needs a host and a path, such as localhost:8000/events or https://example.org/events");
  const auto client = std::make_shared<httplib::Client>(
      (url_parts[scheme_group].matched ? url_parts.str(scheme_group) : "http://") + url_parts.str(host_and_port_group));
  constexpr std::chrono::seconds timeout{3};
  client->set_connection_timeout(timeout);
  client->set_read_timeout(timeout);
  client->set_write_timeout(timeout);
  client->set_keep_alive(true);
  client->set_tcp_nodelay(true);
  if (url_parts[user_group].matched) client->set_basic_auth(url_parts.str(user_group), url_parts.str(password_group));
  return [client, path = url_parts[path_group].matched ? url_parts.str(path_group)
                                                       : "/"](const std::string& json) -> std::string {
    const httplib::Result result = client->Post(path, json, "application/json");
    if (!result) return format_text("no response ({})", httplib::to_string(result.error()));
    return result->status / 100 == 2 ? "" : format_text("status {}", result->status);
  };
}

}  // namespace nightjar::http
