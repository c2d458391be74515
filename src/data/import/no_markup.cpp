#include "base/error.hpp"
#include "data/import/markup.hpp"

namespace nightjar {
namespace {

[[noreturn]] void throw_unsupported(const Path& path) {
  throw Error(
      "{}: this build has no XML or YAML support; select -format coco or darknet, or rebuild with "
      "libpugixml-dev and libyaml-cpp-dev",
      path.string());
}

}  // namespace

XmlLabelFile read_voc_file(const Path& path) { throw_unsupported(path); }
XmlLabelFile read_cvat_file(const Path& path) { throw_unsupported(path); }
std::optional<UltralyticsConfig> read_ultralytics_config(const Path& path) { throw_unsupported(path); }

}  // namespace nightjar
