#include "zoo/transfer.hpp"

namespace nightjar {

std::expected<void, TransferError> transfer_url(const std::string& /*url*/, Index /*offset*/,
                                                const std::function<void(std::string_view)>& /*on_bytes*/) {
  return std::unexpected(TransferError{.message = "this build has no libcurl"});
}

}  // namespace nightjar
