#pragma once

#include <string>

#include "media/video_module.hpp"

namespace nightjar {

/// A parsed video source argument.
struct SourceSpec {
  std::string location;      // only for opening the source: it may contain a password
  std::string display_name;  // for messages and the web page
  video::Driver driver = video::Driver::ffmpeg;
  video::Liveness liveness = video::Liveness::unknown;
  bool is_image = false, is_image_sequence = false;  // if set, the image decoder is used and `driver` is ignored

  /// Accepts a file, an image sequence pattern, a camera device, a URL or a GStreamer pipeline. Throws if a file is
  /// unreadable.
  static SourceSpec parse(const std::string& argument);
  static SourceSpec from_camera_index(int index);
};

/// Returns only the scheme, host and port of `url`. IP cameras accept passwords in every other component.
std::string redact_url(const std::string& url);

}  // namespace nightjar
