# This is also a standalone project, against an installed Nightjar: cmake -S examples -B out -DCMAKE_PREFIX_PATH=...
cmake_minimum_required(VERSION 3.25...4.4)
project(NightjarExamples LANGUAGES C CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_UNITY_BUILD OFF)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Nightjar 0.1 REQUIRED)
endif()

add_executable(detect detect.c)
target_link_libraries(detect PRIVATE Nightjar::darknet)

add_executable(darknet_calls darknet_calls.c)
target_link_libraries(darknet_calls PRIVATE Nightjar::darknet)

add_executable(uselib uselib.cpp)
target_link_libraries(uselib PRIVATE Nightjar::darknet)
if(MINGW)
  target_link_options(uselib PRIVATE -static)
endif()

# Debian's CMake package for OpenCV comes only with all of its modules, so look for the two that are needed.
find_path(opencv_headers opencv2/videoio.hpp PATH_SUFFIXES opencv4)
find_library(opencv_core opencv_core)
find_library(opencv_videoio opencv_videoio)
if(opencv_headers AND opencv_core AND opencv_videoio AND NOT NIGHTJAR_OPENCV STREQUAL "OFF")
  target_include_directories(uselib SYSTEM PRIVATE ${opencv_headers})
  target_link_libraries(uselib PRIVATE ${opencv_core} ${opencv_videoio})
  target_compile_definitions(uselib PRIVATE WITH_VIDEO)
endif()
