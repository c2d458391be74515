#include "video/source_spec.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "data/dataset.hpp"
#include "video/image_sequence.hpp"

namespace nightjar {

std::string redact_url(const std::string& url) {
  const std::size_t authority_start = url.contains("://") ? url.find("://") + 3 : 0;
  const std::size_t authority_end = std::min(url.find_first_of("/?#", authority_start), url.size());
  const std::size_t at_sign = url.rfind('@');
  if (at_sign == std::string::npos || at_sign < authority_start) return url.substr(0, authority_end);
  // An @ after the authority may end a password that contains a slash, or be part of one, so omit the host too.
  return url.substr(0, authority_start) +
         (at_sign < authority_end ? url.substr(at_sign + 1, authority_end - at_sign - 1) : "...");
}

SourceSpec SourceSpec::from_camera_index(int index) { return parse(format_text("/dev/video{}", index)); }

SourceSpec SourceSpec::parse(const std::string& argument) {
  namespace fs = std::filesystem;
  if (argument.starts_with("/dev/video") || argument.starts_with("/dev/v4l/"))
    return {.location = argument,
            .display_name = "the camera " + argument,
            .driver = video::Driver::camera,
            .liveness = video::Liveness::live};
  std::error_code ignored_error;
  const fs::file_status status = fs::status(argument, ignored_error);
  if (!fs::exists(status)) {
    if (argument.contains('!') && argument.contains("appsink"))
      return {.location = argument,
              .display_name = "the GStreamer pipeline",
              .driver = video::Driver::gstreamer,
              .liveness = argument.contains("filesrc") || argument.contains("num-buffers") ? video::Liveness::recorded
                                                                                           : video::Liveness::unknown};
    if (argument.contains("://"))
      return {.location = argument,
              .display_name = redact_url(argument),
              .liveness = to_lower(argument).starts_with("rtsp") ? video::Liveness::live : video::Liveness::unknown};
    if (is_sequence_pattern(argument))
      return {.location = argument,
              .display_name = argument,
              .liveness = video::Liveness::recorded,
              .is_image_sequence = true};
    if (argument.contains(" ! ")) throw Error("a GStreamer pipeline must end in '! videoconvert ! appsink'");
    if (argument.contains('@') && argument.find(':') < argument.find('@'))
      throw Error("a stream URL must start with its protocol, such as rtsp://");
    if (argument.find_first_not_of("0123456789") == std::string::npos)
      throw Error("there is no file '{0}'; for the camera with that index, use -c {0}", argument);
  }
  // InputFile registers the path as an input, or throws if it is unreadable. A pipe must not be opened twice.
  if (!fs::is_other(status)) static_cast<void>(InputFile(argument));
  // The path is made absolute so that FFmpeg cannot parse a prefix of it as a protocol. A GIF may be animated.
  return {.location = fs::absolute(argument).string(),
          .display_name = argument,
          .liveness = video::Liveness::recorded,
          .is_image = has_image_extension(argument) && !to_lower(argument).ends_with(".gif")};
}

}  // namespace nightjar
