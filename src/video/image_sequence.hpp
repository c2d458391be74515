#pragma once

#include "media/video.hpp"

namespace nightjar {

/// Whether the file name has exactly one %d or %0Nd placeholder for the frame number. A literal % is written %%.
bool is_sequence_pattern(const Path& path);

/// Returns the files that match `pattern_path`, in numerical order. Missing numbers are reported to `warn`.
std::vector<Path> list_image_sequence(const Path& pattern_path, const LogCallback& warn);

/// Decodes `paths` as frames, with the image decoder of `detector test`. An unreadable file is reported to `warn` and
/// skipped, and makes check_complete() throw.
std::unique_ptr<video::Reader> open_image_sequence(std::vector<Path> paths, LogCallback warn);

}  // namespace nightjar
