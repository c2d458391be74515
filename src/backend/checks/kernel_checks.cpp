#include "backend/checks/kernel_checks.hpp"

#include <set>

#include "backend/checks/check_families.hpp"

namespace nightjar {
namespace {

void add_gpu_only_checks(Checks& checks, void (*add_checks)(Checks&)) {
  const std::size_t first_index = checks.size();
  add_checks(checks);
  for (KernelCheck& check : std::span(checks).subspan(first_index)) check.is_gpu_only = true;
}

}  // namespace

std::vector<KernelCheck> make_kernel_checks() {
  Checks checks;
  add_elementwise_checks(checks);
  add_resampling_checks(checks);
  add_generic_op_checks(checks);
  add_resize_checks(checks);
  add_augmentation_checks(checks);
  add_gpu_only_checks(checks, add_loss_and_optimizer_checks);
  std::set<std::string> seen_families;
  // The first check of each family is quick.
  for (KernelCheck& check : checks) check.is_quick = seen_families.insert(check.family).second;
  add_convolution_checks(checks);
  // None of the remaining checks is quick.
  add_training_op_checks(checks);
  add_gpu_only_checks(checks, add_loss_scaling_checks);
  add_packed_weight_check(checks);
  add_int8_checks(checks);
  return checks;
}

}  // namespace nightjar
