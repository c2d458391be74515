# Finds the libraries. A required one that is missing stops the build with the name of its Debian package.

# nightjar_find(<target> PACKAGE <deb>... HEADER <file> [SUFFIX <directory>] [LIBRARIES <name>...] [ENABLE AUTO|ON|OFF])
# Defines the imported <target> if the header and libraries are found. Nothing is cached, so installing or removing a package takes
# effect at the next configure.
function(nightjar_find target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;SUFFIX;ENABLE" "PACKAGE;LIBRARIES")
  if(NOT DEFINED arg_ENABLE)
    set(arg_ENABLE ON)
  elseif(NOT arg_ENABLE)
    return()
  endif()
  find_path(include_directory ${arg_HEADER} PATH_SUFFIXES ${arg_SUFFIX} NO_CACHE)
  set(is_found ${include_directory})
  foreach(name IN LISTS arg_LIBRARIES)
    find_library(library_${name} ${name} NO_CACHE)
    list(APPEND libraries ${library_${name}})
    if(NOT library_${name})
      set(is_found OFF)
    endif()
  endforeach()
  if(is_found)
    add_library(${target} INTERFACE IMPORTED GLOBAL)
    target_include_directories(${target} INTERFACE ${include_directory})
    target_link_libraries(${target} INTERFACE ${libraries})
  elseif(NOT arg_ENABLE STREQUAL "AUTO")
    list(JOIN arg_PACKAGE " " packages)
    message(FATAL_ERROR "${arg_HEADER} or its library is missing. Run 'make deps', or: apt-get install ${packages}")
  endif()
endfunction()

find_package(Threads REQUIRED)
nightjar_find(deb::highway PACKAGE libhwy-dev HEADER hwy/highway.h LIBRARIES hwy)
nightjar_find(deb::jpeg PACKAGE libjpeg62-turbo-dev HEADER jpeglib.h LIBRARIES jpeg)
nightjar_find(deb::exif PACKAGE libexif-dev HEADER libexif/exif-data.h LIBRARIES exif)
nightjar_find(deb::stb PACKAGE libstb-dev HEADER stb/stb_image.h LIBRARIES stb)
nightjar_find(deb::cli11 ENABLE ${NIGHTJAR_PROGRAM} PACKAGE libcli11-dev HEADER CLI/CLI.hpp)
nightjar_find(deb::protozero ENABLE ${NIGHTJAR_PROGRAM} PACKAGE libprotozero-dev HEADER protozero/pbf_writer.hpp)
nightjar_find(deb::markup ENABLE AUTO PACKAGE libpugixml-dev libyaml-cpp-dev HEADER pugixml.hpp LIBRARIES pugixml yaml-cpp)
nightjar_find(deb::curl ENABLE AUTO PACKAGE libcurl4-openssl-dev HEADER curl/curl.h)  # loaded on demand
nightjar_find(deb::json PACKAGE nlohmann-json3-dev HEADER nlohmann/json.hpp)
nightjar_find(deb::gloo ENABLE ${NIGHTJAR_GLOO} PACKAGE libgloo-dev HEADER gloo/allreduce.h LIBRARIES gloo)
set(enable_httplib ${NIGHTJAR_GLOO})
if(NOT NIGHTJAR_GLOO AND NIGHTJAR_PROGRAM AND NOT WIN32)
  set(enable_httplib AUTO)  # for the preview server
endif()
nightjar_find(deb::httplib ENABLE ${enable_httplib} PACKAGE libcpp-httplib-dev HEADER httplib.h LIBRARIES cpp-httplib)
if(TARGET deb::httplib)
  # Debian builds it with these, and they change the layout of its classes.
  target_compile_definitions(deb::httplib INTERFACE CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_ZLIB_SUPPORT CPPHTTPLIB_BROTLI_SUPPORT)
endif()
nightjar_find(deb::opencv ENABLE ${NIGHTJAR_OPENCV} PACKAGE libopencv-highgui-dev libtiff-dev libxcb1-dev
              HEADER opencv2/highgui.hpp SUFFIX opencv4
              LIBRARIES opencv_highgui opencv_imgcodecs opencv_imgproc opencv_core tiff xcb)
nightjar_find(deb::video ENABLE ${NIGHTJAR_OPENCV} PACKAGE libopencv-videoio-dev libopencv-video-dev
              libavformat-dev libavcodec-dev libswscale-dev HEADER opencv2/videoio.hpp SUFFIX opencv4
              LIBRARIES opencv_videoio opencv_video opencv_imgproc opencv_core avformat avcodec avutil swscale)

find_file(NIGHTJAR_FONT DejaVuSans.ttf PATHS /usr/share/fonts PATH_SUFFIXES truetype/dejavu dejavu dejavu-sans-fonts TTF)
if(NOT NIGHTJAR_FONT)
  message(FATAL_ERROR "DejaVuSans.ttf is missing. Run 'make deps', or: apt-get install fonts-dejavu-core")
endif()
