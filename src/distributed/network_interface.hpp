#pragma once

#include <string>

namespace nightjar {

/// Returns the IPv4 address of a network interface of this host. Implemented separately for each operating system.
std::string get_interface_address(const std::string& interface_name);

}  // namespace nightjar
