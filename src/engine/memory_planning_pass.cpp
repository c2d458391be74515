#include <algorithm>
#include <limits>

#include "engine/passes.hpp"

namespace nightjar {
namespace {

constexpr std::size_t buffer_alignment = 256;

struct Allocation {
  int buffer_index;
  std::size_t bytes = 0, offset = 0;
  int first_op = std::numeric_limits<int>::max(), last_op = -1;

  void extend_lifetime(int op_index) {
    first_op = std::min(first_op, op_index);
    last_op = std::max(last_op, op_index);
  }
};

/// Greedy by size: gives each allocation, largest first, the lowest offset that is free for its whole lifetime.
/// Returns the total size in bytes.
std::size_t assign_offsets(std::vector<Allocation>& allocations) {
  std::ranges::stable_sort(allocations, std::ranges::greater{}, &Allocation::bytes);
  std::vector<const Allocation*> sorted_by_offset;
  std::size_t total_bytes = 0;
  for (Allocation& allocation : allocations) {
    for (const Allocation* other : sorted_by_offset) {
      if (other->last_op < allocation.first_op || other->first_op > allocation.last_op) continue;
      if (allocation.offset + allocation.bytes <= other->offset) break;
      allocation.offset = std::max(allocation.offset, other->offset + other->bytes);
    }
    sorted_by_offset.insert(std::ranges::upper_bound(sorted_by_offset, allocation.offset, {}, &Allocation::offset),
                            &allocation);
    total_bytes = std::max(total_bytes, allocation.offset + allocation.bytes);
  }
  return total_bytes;
}

}  // namespace

std::size_t plan_memory(ExecutionPlan& plan) {
  const std::span<PlannedBuffer> buffers = plan.get_buffers();
  std::vector<Allocation> allocations;
  for (const PlannedBuffer& buffer : buffers)
    allocations.push_back({.buffer_index = static_cast<int>(allocations.size()),
                           .bytes = round_up(plan.get_byte_count(buffer), buffer_alignment)});
  for (int op_index = 0; op_index < plan.get_op_count(); ++op_index) {
    const PlannedOp& op = plan.get_ops()[op_index];
    for (const plan_ops::Operand& operand : op.get_operands()) {
      Allocation& allocation = allocations[plan.resolve_to_root(operand.ref).buffer_index];
      allocation.extend_lifetime(op_index);
      allocation.extend_lifetime(op_index + op.join_delay);
    }
  }
  for (int index = 0; index < std::ssize(buffers); ++index) {
    Allocation& allocation = allocations[plan.resolve_to_root({.buffer_index = index}).buffer_index];
    if (buffers[index].is_input) allocation.extend_lifetime(0);
    if (buffers[index].is_input || buffers[index].is_output) allocation.extend_lifetime(plan.get_op_count());
  }
  std::erase_if(allocations, [](const Allocation& allocation) { return allocation.last_op < 0; });
  const std::size_t bytes = assign_offsets(allocations);
  for (const Allocation& allocation : allocations) buffers[allocation.buffer_index].offset = allocation.offset;
  return bytes;
}

}  // namespace nightjar
