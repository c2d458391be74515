#pragma once

// Implemented by curl_transfer.cpp, or by no_curl.cpp.

#include <expected>
#include <functional>
#include <string>
#include <string_view>

#include "base/portable.hpp"

namespace nightjar {

struct TransferError {
  std::string message;
  /// Whether the server cannot send the file from the requested offset.
  bool is_range_rejected = false;
};

/// Passes the content of `url` from `offset` on to `on_bytes`. An exception from it ends the transfer, and propagates.
std::expected<void, TransferError> transfer_url(const std::string& url, Index offset,
                                                const std::function<void(std::string_view)>& on_bytes);

}  // namespace nightjar
