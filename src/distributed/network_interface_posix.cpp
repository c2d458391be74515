#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <memory>
#include <set>

#include "base/error.hpp"
#include "distributed/network_interface.hpp"

namespace nightjar {

std::string get_interface_address(const std::string& interface_name) {
  ifaddrs* interfaces = nullptr;
  getifaddrs(&interfaces);
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(interfaces, freeifaddrs);
  std::set<std::string> interface_names;
  for (const ifaddrs* entry = interfaces; entry; entry = entry->ifa_next) {
    if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET) continue;
    std::array<char, INET_ADDRSTRLEN> address_buffer{};
    if (entry->ifa_name == interface_name)
      return inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr, address_buffer.data(),
                       address_buffer.size());
    interface_names.insert(entry->ifa_name);
  }
  throw Error("this machine has no network interface '{}' with an IPv4 address; it has {:n:s}", interface_name,
              interface_names);
}

}  // namespace nightjar
