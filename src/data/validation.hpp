#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/error.hpp"

namespace nightjar {

/// A problem with a sample's image or labels.
struct ValidationIssue {
  /// Kinds before missing_label_file are fatal: they make the sample unusable.
  enum class Kind : std::uint8_t {
    missing_image,
    unreadable_image,
    unreadable_label_file,
    conflicting_label_files,
    wrong_field_count,
    invalid_number,
    class_out_of_range,
    box_out_of_range,
    no_unique_class,
    missing_label_file,
    zero_area_box,
    box_outside_image
  };

  Kind kind;
  std::string message;

  [[nodiscard]] bool is_fatal() const { return kind < Kind::missing_label_file; }
};

bool has_fatal_issue(std::span<const ValidationIssue> issues);

/// Logs one warning for each non-fatal kind. Fatal issues are thrown as one Error, with a count and examples for each
/// kind; with `skip_bad`, each is logged as a warning instead.
void report_validation_issues(const std::string& dataset_name,
                              std::span<const std::vector<ValidationIssue>> issues_by_sample, bool skip_bad,
                              const LogCallback& warn);

}  // namespace nightjar
