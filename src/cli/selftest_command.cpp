#include <algorithm>
#include <print>
#include <ranges>

#include "backend/checks/kernel_checks.hpp"
#include "base/plural.hpp"
#include "benchmark/synthetic_trainer.hpp"
#include "cli/commands.hpp"

namespace nightjar::cli {
namespace {

constexpr int training_step_count = 5;

/// Prints one Markdown table row per check, and counts the failures.
class SelfTestTable {
 public:
  SelfTestTable() {
    std::println("\n| {:<26} | {:<27} | {:>5} | {:>7} | Result |\n|---|---|--:|--:|---|", "Kernels", "Check", "Cases",
                 "Error");
  }

  /// `run_check` returns the numerical error and a failure description, which is empty if the check passed.
  void run_and_print_check(std::string_view variant_name, std::string_view check_name, Index case_count,
                           const std::function<std::pair<double, std::string>()>& run_check) {
    std::pair<double, std::string> check_result;
    try {
      check_result = run_check();
    } catch (const Error& error) {
      check_result.second = error.what();
    }
    failure_count_ += check_result.second.empty() ? 0 : 1;
    std::println("| {:<26} | {:<27} | {:>5} | {:>7.1e} | {} |", variant_name, check_name, case_count,
                 check_result.first, check_result.second.empty() ? "ok" : "FAILED: " + check_result.second);
    static_cast<void>(std::fflush(stdout));
  }

  [[nodiscard]] int get_failure_count() const { return failure_count_; }

 private:
  int failure_count_ = 0;
};

void test_backend_variant(const BackendFactory& factory, std::span<const KernelCheck> checks, SelfTestTable& table) {
  KernelTester tester(factory);
  for (const auto family_checks :
       checks | std::views::chunk_by([](const auto& a, const auto& b) { return a.family == b.family; }))
    if (tester.is_applicable(family_checks.front()))
      table.run_and_print_check(factory.name, family_checks.front().family, std::ssize(family_checks), [&] {
        std::pair<double, std::string> worst_case;  // the largest error, and the name of its check
        for (const KernelCheck& check : family_checks)
          worst_case = std::max(worst_case, {tester.measure_error(check), check.name});
        if (worst_case.first <= get_kernel_tolerance(tester.get_compute_dtype())) worst_case.second.clear();
        return worst_case;
      });
  table.run_and_print_check(factory.name, "training steps", training_step_count, [&] {
    const TrainingDeviation deviation = measure_training_deviation(factory.create(), training_step_count);
    return std::pair(deviation.weight_error,
                     deviation.is_within_tolerance(tester.get_compute_dtype())
                         ? ""
                         : format_text("the relative loss error is {:.1e}", deviation.loss_error));
  });
}

}  // namespace

int run_selftest(ArgumentParser& parser, ArgumentList args) {
  DeviceRequest device_request{.for_training = true};
  bool quick_only = false;
  parser.add_device_options(device_request);
  parser.add_flag("quick", quick_only, "Run only a few cases of each check");
  if (!parser.parse(args)) return 0;

  std::vector<KernelCheck> checks = make_kernel_checks();
  std::erase_if(checks, [&](const KernelCheck& check) { return quick_only && !check.is_quick; });
  std::ranges::stable_sort(checks, {}, &KernelCheck::family);
  print_version();
  int failure_count = 0;
  for (bool has_next_precision = true; has_next_precision; device_request.precision = "float") {
    const std::vector<BackendFactory> factories = get_backend_variants(device_request);
    const auto first_backend = factories.front().create();
    has_next_precision =
        device_request.precision.empty() && first_backend->get_compute_dtype() != DataType::f32;  // repeat in FP32
    std::println("\nDevice: {}; error tolerance {:.0e}", first_backend->get_description(),
                 get_kernel_tolerance(first_backend->get_compute_dtype()));
    SelfTestTable table;
    for (const BackendFactory& factory : factories) test_backend_variant(factory, checks, table);
    failure_count += table.get_failure_count();
  }
  std::println("\n{}", failure_count == 0 ? "All checks passed."
                                          : format_text("{} FAILED.", format_count(failure_count, "check")));
  return failure_count == 0 ? 0 : 1;
}

}  // namespace nightjar::cli
