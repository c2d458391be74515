#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <memory>

namespace nightjar::sim {

/// A suspended execution context with its own stack. A default-constructed Fiber can hold a host thread's context.
class Fiber {
 public:
  using EntryPoint = void (*)();

  Fiber() = default;
  /// `entry_point` must not return. `index` staggers the stacks across cache sets.
  Fiber(EntryPoint entry_point, int index);

  /// Saves the caller's context in this object, and resumes `target`.
  void switch_to(const Fiber& target);

 private:
  struct StackDeleter {
    void operator()(std::byte* memory) const;
  };

  /// Runs on the target's stack after each switch. Returns the target's entry point.
  static EntryPoint finish_switch(boost::context::detail::transfer_t transfer);

  boost::context::detail::fcontext_t context_ = nullptr;
  EntryPoint entry_point_ = nullptr;
  std::unique_ptr<std::byte, StackDeleter> stack_memory_;
  const void* stack_bottom_ = nullptr;
  std::size_t stack_size_ = 0;
};

}  // namespace nightjar::sim
