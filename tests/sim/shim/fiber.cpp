#include "fiber.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include "base/error.hpp"

// These are null unless the program is linked with ASan, which must be told about every change of stack.
#pragma weak __asan_unpoison_memory_region
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace nightjar::sim {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t stack_bytes = 256 << 10, guard_page_bytes = 4096;
/// Five cache lines. An odd count puts the tops of 64 consecutive stacks in 64 different L1 cache sets.
constexpr std::size_t stack_stagger_bytes = 320;

struct FiberSwitch {
  Fiber* source;
  const Fiber* target;
};

}  // namespace

Fiber::Fiber(EntryPoint entry_point, int index) : entry_point_(entry_point), stack_size_(stack_bytes) {
  void* memory = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, guard_page_bytes, PROT_NONE) != 0)
    throw Error("cannot allocate a fiber stack");
  stack_memory_.reset(static_cast<std::byte*>(memory));
  stack_bottom_ = memory;
  const std::size_t usable_bytes = stack_bytes - stack_stagger_bytes * (index % 64);
  context_ = context::make_fcontext(stack_memory_.get() + usable_bytes, usable_bytes,
                                    [](context::transfer_t transfer) { finish_switch(transfer)(); });
}

void Fiber::StackDeleter::operator()(std::byte* memory) const {
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(memory, stack_bytes);
  munmap(memory, stack_bytes);
}

void Fiber::switch_to(const Fiber& target) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&fake_stack, target.stack_bottom_, target.stack_size_);
  FiberSwitch fiber_switch{.source = this, .target = &target};
  finish_switch(context::jump_fcontext(target.context_, &fiber_switch));
}

Fiber::EntryPoint Fiber::finish_switch(context::transfer_t transfer) {
  const auto [source, target] = *static_cast<FiberSwitch*>(transfer.data);
  source->context_ = transfer.fctx;
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &source->stack_bottom_, &source->stack_size_);
  return target->entry_point_;
}

}  // namespace nightjar::sim
