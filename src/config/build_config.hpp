#pragma once

// Values that the build system chooses. They are defined in one small file, so that a change recompiles nothing else.

namespace nightjar::build_config {

extern const char* const version;
extern const char* const build_type;

/// File names of the optional modules. A name is empty if its module was not built.
extern const char* const opencv_module;
extern const char* const video_module;
extern const char* const http_module;

}  // namespace nightjar::build_config
