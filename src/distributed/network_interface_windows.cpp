#include "base/error.hpp"
#include "distributed/network_interface.hpp"

namespace nightjar {

std::string get_interface_address(const std::string& /*interface_name*/) {
  throw Error("training on several machines needs Linux");
}

}  // namespace nightjar
