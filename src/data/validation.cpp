#include "data/validation.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/plural.hpp"

namespace nightjar {

bool has_fatal_issue(std::span<const ValidationIssue> issues) {
  return std::ranges::any_of(issues, &ValidationIssue::is_fatal);
}

void report_validation_issues(const std::string& dataset_name,
                              std::span<const std::vector<ValidationIssue>> issues_by_sample, bool skip_bad,
                              const LogCallback& warn) {
  constexpr std::size_t max_examples = 3;
  static constexpr std::array titles{"Images that are missing or ambiguous",
                                     "Images that cannot be read",
                                     "Label files that cannot be read",
                                     "Images with two different label files",
                                     "Label files with the wrong number of fields",
                                     "Label files with a non-numeric field",
                                     "Label files with a class out of range",
                                     "Label files with a box or a size that does not fit the image",
                                     "Images whose path does not match exactly one class"};
  std::map<ValidationIssue::Kind, std::vector<const ValidationIssue*>> issues_by_kind;
  for (const std::vector<ValidationIssue>& issues : issues_by_sample)
    for (const ValidationIssue& issue : issues) issues_by_kind[issue.kind].push_back(&issue);

  std::string report;
  for (const auto& [kind, issues] : issues_by_kind) {
    if (!issues[0]->is_fatal()) {
      warn(issues[0]->message + (issues.size() > 1 ? format_text(" (and {} more like it)", issues.size() - 1) : ""));
    } else if (skip_bad) {
      for (const ValidationIssue* issue : issues) warn("skipping a sample: " + issue->message);
    } else {
      report += format_text("\n{}: {}", titles.at(std::to_underlying(kind)), issues.size());
      for (std::size_t i = 0; i < std::min(max_examples, issues.size()); ++i) report += "\n  " + issues[i]->message;
    }
  }
  if (!report.empty())
    throw Error("{}: {} of its {} failed validation. Correct the errors, or add -skip_bad to skip invalid samples{}",
                dataset_name, std::ranges::count_if(issues_by_sample, has_fatal_issue),
                format_count(issues_by_sample.size(), "sample"), report);
}

}  // namespace nightjar
