#pragma once

// The ABI boundary between the library and its caller: exception translation, deferred logging and fork safety.

#include <cstdint>
#include <cstdlib>
#include <new>
#include <string_view>

#include "base/error.hpp"

namespace nightjar::api {

/// Programs written for Darknet never call nightjar_last_error(), so a call of its API also reports its error.
enum class ApiKind : std::uint8_t { native, darknet };

/// RAII scope of an API call. fork() waits until no call is in progress, so the child inherits no locked mutex and no
/// partially updated state. Log messages are queued until the outermost scope ends, so the caller's log callback runs
/// while the library holds no lock.
class CallScope {
 public:
  explicit CallScope(ApiKind api_kind) noexcept;
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

  /// Stores the message of the exception being handled, for nightjar_last_error().
  void store_current_exception() noexcept;

 private:
  ApiKind api_kind_;
  bool has_failed_ = false;
};

/// Returns function(). If it throws, stores the error message and returns a value-initialized (zero) result.
template <class Function>
auto run_guarded(const Function& function, ApiKind api_kind = ApiKind::native) noexcept -> decltype(function()) {
  CallScope call_scope(api_kind);
  try {
    return function();
  } catch (...) {
    call_scope.store_current_exception();
    return decltype(function())();
  }
}

template <class Function>
auto run_darknet_call(const Function& function) noexcept {
  return run_guarded(function, ApiKind::darknet);
}

void log_info(std::string_view message);
void log_warning(std::string_view message);

template <class T>
T* require_non_null(T* pointer, std::string_view parameter_name) {
  if (!pointer) throw Error("'{}' must not be null", parameter_name);
  return pointer;
}

/// Allocates zeroed memory that the caller may release with free(), as programs written for Darknet do.
template <class T>
T* allocate_for_caller(std::size_t count, std::size_t element_bytes = sizeof(T)) {
  void* block = std::calloc(count > 0 ? count : 1, element_bytes);
  if (!block) throw std::bad_alloc();
  return static_cast<T*>(block);
}

inline char* copy_string_for_caller(std::string_view text) {
  char* copy = allocate_for_caller<char>(text.size() + 1);
  text.copy(copy, text.size());
  return copy;
}

}  // namespace nightjar::api
