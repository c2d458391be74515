cmake_minimum_required(VERSION 4.4)
project(Nightjar VERSION 0.1.0 LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Nightjar needs GCC 16, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
                      "Name the right one: make CC=gcc-16 CXX=g++-16")
endif()

set(NIGHTJAR_OPENCV AUTO CACHE STRING "Windows, TIFF and WebP through OpenCV: AUTO, ON or OFF")
set(NIGHTJAR_GLOO AUTO CACHE STRING "Training with several workers, through Gloo and cpp-httplib: AUTO, ON or OFF")
set(NIGHTJAR_CUDA AUTO CACHE STRING "The CUDA backend: AUTO, ON or OFF")
set(NIGHTJAR_CUDNN AUTO CACHE STRING "cuDNN as a second provider of convolution: AUTO, ON or OFF")
set(NIGHTJAR_CUDA_ARCHITECTURES "" CACHE STRING "Such as 75;86. By default the cards present, or else a general set")
set(NIGHTJAR_SIM OFF CACHE STRING "The simulated GPU, for tests: ON or OFF. Tests turn it on if CUDA and cuDNN are there")
set(NIGHTJAR_SANITIZE "" CACHE STRING "A value for -fsanitize=")
option(NIGHTJAR_TESTS "Build the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH "$ORIGIN;${PROJECT_BINARY_DIR}")  # where the optional modules are

# Designated initialisers that leave fields at their defaults are this code's idiom. The two maths options let loops
# with comparisons and roots be vectorised, and change no result.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wno-missing-field-initializers>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math;-ffunction-sections;-fdata-sections>")
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
if(NIGHTJAR_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${NIGHTJAR_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${NIGHTJAR_SANITIZE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
add_subdirectory(src)

add_executable(make_shapes EXCLUDE_FROM_ALL scripts/make_shapes.cpp)
target_link_libraries(make_shapes PRIVATE nightjar)

if(NIGHTJAR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(NIGHTJAR_SIM OR (NIGHTJAR_TESTS AND NIGHTJAR_CUDNN_FOLDER))
  add_subdirectory(tests/sim)
endif()
