#pragma once

#include <algorithm>

#include "data/import/annotations.hpp"
#include "data/import/dataset_import.hpp"
#include "data/import/file_index.hpp"

namespace nightjar {

/// The annotations of one format, matched to the images of a FileIndex.
struct MatchedAnnotations {
  AnnotationSet set;
  std::vector<std::vector<int>> annotations_by_image;  // by image id; indices into set.annotations
  std::vector<const FileIndex::ImageFile*> images;     // by annotation; null if it has no image
  std::map<int, OmissionReason> unmatched;             // by annotation
  std::vector<bool> is_rotated;                        // by image id
};

/// Finds the image of each annotation, and normalizes the boxes to the upright image.
MatchedAnnotations match_annotations(const FileIndex& index, AnnotationSet set, const ImportOptions& options);

/// Merges the annotations of each image, assigns the splits, and accounts for every image, label file and box.
ImportedDataset assemble_dataset(const FileIndex& index, const MatchedAnnotations& matched,
                                 std::span<const SplitHint> hints, const ImportOptions& options);

/// Returns whether the boxes are the same, up to the rounding of a conversion between formats.
inline bool is_same_box(const Box& a, const Box& b, float tolerance) {
  return std::max({std::abs(a.x - b.x), std::abs(a.y - b.y), std::abs(a.w - b.w), std::abs(a.h - b.h)}) <= tolerance;
}

}  // namespace nightjar
