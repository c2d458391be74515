#pragma once

// The environment variable and the handles that a worker inherits from its supervisor.

#include <cstdint>

#include "base/windows/utf16.hpp"

namespace nightjar {

/// Holds the pipe's write handle, the stop event's handle and the serialized launch config, separated by spaces.
constexpr const wchar_t* worker_variable = L"NIGHTJAR_WORKER";

inline HANDLE to_handle(std::intptr_t value) { return reinterpret_cast<HANDLE>(value); }
inline std::intptr_t to_integer(HANDLE handle) { return reinterpret_cast<std::intptr_t>(handle); }

}  // namespace nightjar
