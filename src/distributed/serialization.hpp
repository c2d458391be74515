#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace nightjar {

template <class T>
  requires std::is_trivially_copyable_v<T>
std::string to_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Returns one value for each of `messages`, which are results of to_bytes().
template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> from_bytes(std::span<const std::string> messages) {
  std::vector<T> values;
  for (const std::string& bytes : messages) {
    T value{};
    std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
    values.push_back(value);
  }
  return values;
}

}  // namespace nightjar
