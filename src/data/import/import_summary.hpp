#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/files.hpp"

namespace nightjar {

enum class OmissionReason : std::uint8_t {
  unlabeled,
  unlisted,
  test_split,
  invalid_sample,
  missing_image,
  duplicate,
  superseded,
  difficult,
  crowd,
  not_a_box,
  no_area
};

/// Accounts for one kind of item: `found_count` equals `imported_count` plus the counts of all omissions.
struct ImportCounts {
  struct Omission {
    std::int64_t count = 0;
    Path first_file;
  };

  std::int64_t found_count = 0, imported_count = 0;
  std::map<OmissionReason, Omission> omissions;

  void add_omission(OmissionReason reason, const Path& file, std::int64_t count = 1);
};

struct ImportSummary {
  ImportCounts images, label_files, boxes;
  // Subsets of what was imported.
  std::int64_t negative_image_count = 0, rotated_image_count = 0, polygon_count = 0;
};

/// Files are shown relative to `root`.
std::string format_import_summary(const ImportSummary& summary, const Path& root);

}  // namespace nightjar
