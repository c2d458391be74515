// libcurl is loaded on first use, so that an application that downloads nothing does not depend on it.

#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

#include "base/format.hpp"
#include "base/system.hpp"
#include "zoo/transfer.hpp"

namespace nightjar {
namespace {

template <class Function>
Function* load_curl_function(const char* name) {
  return reinterpret_cast<Function*>(os::load_library_symbol("libcurl.so.4", name));
}

struct Receiver {
  const std::function<void(std::string_view)>* on_bytes;
  std::exception_ptr exception;

  static std::size_t receive(char* bytes, std::size_t /*item_size*/, std::size_t count, void* self) {
    auto& receiver = *static_cast<Receiver*>(self);
    try {
      (*receiver.on_bytes)({bytes, count});
      return count;
    } catch (...) {
      receiver.exception = std::current_exception();
      return 0;
    }
  }
};

}  // namespace

std::expected<void, TransferError> transfer_url(const std::string& url, Index offset,
                                                const std::function<void(std::string_view)>& on_bytes) {
  constexpr long timeout_seconds = 30;
  constexpr long max_redirect_count = 10;
  constexpr long range_not_satisfiable = 416;
  auto* create_handle = load_curl_function<decltype(curl_easy_init)>("curl_easy_init");
  if (!create_handle)
    return std::unexpected(TransferError{.message = format_text("{}; install libcurl4", os::get_library_error())});
  auto* set_option = load_curl_function<decltype(curl_easy_setopt)>("curl_easy_setopt");
  std::array<char, CURL_ERROR_SIZE> error_text{};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(
      create_handle(), load_curl_function<decltype(curl_easy_cleanup)>("curl_easy_cleanup"));
  if (!handle) throw std::bad_alloc();

  Receiver receiver{.on_bytes = &on_bytes};
  set_option(handle.get(), CURLOPT_URL, url.c_str());
  set_option(handle.get(), CURLOPT_FOLLOWLOCATION, 1L);
  set_option(handle.get(), CURLOPT_MAXREDIRS, max_redirect_count);
  set_option(handle.get(), CURLOPT_REDIR_PROTOCOLS_STR, url.starts_with("https:") ? "https" : "http,https");
  set_option(handle.get(), CURLOPT_FAILONERROR, 1L);
  set_option(handle.get(), CURLOPT_NOSIGNAL, 1L);
  set_option(handle.get(), CURLOPT_CONNECTTIMEOUT, timeout_seconds);
  set_option(handle.get(), CURLOPT_LOW_SPEED_LIMIT, 1L);
  set_option(handle.get(), CURLOPT_LOW_SPEED_TIME, timeout_seconds);
  set_option(handle.get(), CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(offset));
  set_option(handle.get(), CURLOPT_ERRORBUFFER, error_text.data());
  set_option(handle.get(), CURLOPT_WRITEFUNCTION, &Receiver::receive);
  set_option(handle.get(), CURLOPT_WRITEDATA, &receiver);
  const CURLcode code = load_curl_function<decltype(curl_easy_perform)>("curl_easy_perform")(handle.get());
  if (receiver.exception) std::rethrow_exception(receiver.exception);

  long status = 0;
  load_curl_function<decltype(curl_easy_getinfo)>("curl_easy_getinfo")(handle.get(), CURLINFO_RESPONSE_CODE, &status);
  const bool is_range_rejected =
      code == CURLE_RANGE_ERROR || code == CURLE_BAD_DOWNLOAD_RESUME || status == range_not_satisfiable;
  if (code == CURLE_OK && !is_range_rejected) return {};
  return std::unexpected(TransferError{.message = error_text.data(), .is_range_rejected = is_range_rejected});
}

}  // namespace nightjar
