#include "data/import/import_summary.hpp"

#include <array>
#include <utility>

#include "base/plural.hpp"

namespace nightjar {

void ImportCounts::add_omission(OmissionReason reason, const Path& file, std::int64_t count) {
  if (count == 0) return;
  Omission& omission = omissions[reason];
  if (omission.count == 0) omission.first_file = file;
  omission.count += count;
}

std::string format_import_summary(const ImportSummary& summary, const Path& root) {
  static constexpr std::array descriptions{"no label file or annotation",
                                           "in no list or directory of a split",
                                           "in the test split",
                                           "invalid sample",
                                           "no matching image",
                                           "duplicate",
                                           "another label file is closer to the image",
                                           "marked as difficult",
                                           "crowd region",
                                           "point, line or other shape without a box",
                                           "no area inside the image"};
  std::string text;
  const auto append_counts = [&](std::string_view title, const ImportCounts& counts, const std::string& details) {
    text += format_text("{}{}: {} found, {} imported{}", text.empty() ? "" : "\n", title, counts.found_count,
                        counts.imported_count, details);
    for (const auto& [reason, omission] : counts.omissions)
      text += format_text("\n  {} left out: {} ({}{})", omission.count, descriptions.at(std::to_underlying(reason)),
                          omission.count > 1 ? "first: " : "", omission.first_file.lexically_proximate(root).string());
  };
  const auto format_detail = [](std::int64_t count, std::string_view noun, std::string_view predicate) {
    return count > 0 ? format_text("; {}{}", format_count(count, noun), predicate) : "";
  };
  append_counts("Images", summary.images,
                format_detail(summary.negative_image_count, "negative example", "") +
                    format_detail(summary.rotated_image_count, "image", " with boxes rotated by the EXIF orientation"));
  append_counts("Label files", summary.label_files, "");
  append_counts("Boxes", summary.boxes, format_detail(summary.polygon_count, "polygon", " converted"));
  return text;
}

}  // namespace nightjar
