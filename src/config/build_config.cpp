#include "config/build_config.hpp"

namespace nightjar::build_config {

const char* const version = NIGHTJAR_VERSION;
const char* const build_type = NIGHTJAR_BUILD_TYPE;
const char* const opencv_module = NIGHTJAR_OPENCV_MODULE;
const char* const video_module = NIGHTJAR_VIDEO_MODULE;
const char* const http_module = NIGHTJAR_HTTP_MODULE;

}  // namespace nightjar::build_config
