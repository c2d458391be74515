nightjar_find(deb::gtest PACKAGE libgtest-dev libgmock-dev HEADER gmock/gmock.h LIBRARIES gtest_main gmock gtest)
nightjar_find(deb::rapidcheck PACKAGE librapidcheck-dev HEADER rapidcheck/gtest.h LIBRARIES rapidcheck)
# The system Python, which can import Debian's pytest, NumPy and Pillow.
find_program(NIGHTJAR_PYTHON python3 HINTS /usr/bin REQUIRED)

add_library(test_support STATIC support/support.cpp support/graph_oracle.cpp)
target_include_directories(test_support PUBLIC support)
target_link_libraries(test_support PUBLIC nightjar_detect nightjar_device deb::gtest)
target_compile_options(test_support PUBLIC $<$<CONFIG:Release>:-O1>)

# A failed UBSan check executes an illegal instruction, which compiles much faster than a call with the operands. ASan
# then prints the stack trace. The vptr check needs the call.
set(sanitizer_environment ASAN_OPTIONS=handle_sigill=1)
set(sanitizer_environment ${sanitizer_environment} PARENT_SCOPE)
add_library(sanitizer_options INTERFACE)
target_compile_options(sanitizer_options INTERFACE -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
                       -fsanitize-trap=undefined -fno-sanitize-trap=vptr)
target_link_options(sanitizer_options INTERFACE -fsanitize=address,undefined)

# The tests of the CPU kernels and the parsers also run against sanitized builds of those.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
set(sanitized_test_sources unit/backend_test.cpp unit/cpu_shapes_test.cpp unit/model_test.cpp unit/parsers_test.cpp)
list(TRANSFORM sanitized_test_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM unit_sources ${sanitized_test_sources})
add_library(kernel_and_parser_tests OBJECT ${sanitized_test_sources} fuzz/parsers.cpp)
target_include_directories(kernel_and_parser_tests PRIVATE fuzz)
target_compile_definitions(kernel_and_parser_tests PRIVATE $<$<TARGET_EXISTS:deb::markup>:NIGHTJAR_HAS_MARKUP>)
target_link_libraries(kernel_and_parser_tests PUBLIC test_support nightjar_backend_checks nightjar_setup nightjar_train)

add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE kernel_and_parser_tests nightjar_benchmark nightjar_export nightjar_video deb::rapidcheck
                      deb::json)
add_dependencies(unit_tests make_shapes)

# The sanitized objects come first in the link, so the layers' libraries supply only the rest.
add_executable(sanitized_tests ${PROJECT_SOURCE_DIR}/src/train/checkpoint_state.cpp)
target_link_libraries(sanitized_tests PRIVATE kernel_and_parser_tests sanitizer_options deb::json)
set_target_properties(sanitized_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
foreach(layer base image model backend backend_cpu data data_import)
  add_library(sanitized_${layer} OBJECT)
  foreach(property SOURCES LINK_LIBRARIES INCLUDE_DIRECTORIES COMPILE_DEFINITIONS UNITY_BUILD UNITY_BUILD_BATCH_SIZE)
    get_property(${property} TARGET nightjar_${layer} PROPERTY ${property})
    set_property(TARGET sanitized_${layer} PROPERTY ${property} ${${property}})
  endforeach()
  list(FILTER SOURCES INCLUDE REGEX "\\.cpp$")
  set_target_properties(sanitized_${layer} PROPERTIES SOURCES "${SOURCES}" EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(sanitized_${layer} PRIVATE sanitizer_options)
  # ASan's checks compile faster as calls. In the kernels, the calls would cost as much run time as they save.
  if(NOT layer STREQUAL backend_cpu)
    target_compile_options(sanitized_${layer} PRIVATE
                           $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  endif()
  target_link_libraries(sanitized_tests PRIVATE sanitized_${layer})
endforeach()

# A CPU without AVX-512 cannot run those kernels, so their sanitized build is skipped there.
file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512f LIMIT_COUNT 1)
if(NOT has_avx512)
  get_property(definitions TARGET sanitized_backend_cpu PROPERTY COMPILE_DEFINITIONS)
  string(REPLACE "HWY_SSSE3" "HWY_SSSE3|HWY_AVX3" definitions "${definitions}")
  set_property(TARGET sanitized_backend_cpu PROPERTY COMPILE_DEFINITIONS ${definitions})
endif()

# tests/system builds this itself. The target only lets clang-tidy read it.
add_library(dump_frames OBJECT EXCLUDE_FROM_ALL system/dump_frames.cpp)
target_link_libraries(dump_frames PRIVATE nightjar_media)

# scripts/fuzz.sh builds the fuzzer with Clang. This target only lets clang-tidy read it.
add_library(fuzzer OBJECT EXCLUDE_FROM_ALL fuzz/fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE nightjar_base)

include(GoogleTest)
gtest_discover_tests(unit_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} NO_PRETTY_VALUES
                     PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=150")
gtest_discover_tests(sanitized_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} NO_PRETTY_VALUES TEST_PREFIX sanitized.
                     PROPERTIES ENVIRONMENT ${sanitizer_environment})

file(GLOB library_sources CONFIGURE_DEPENDS library/*.cpp)
add_executable(library_tests ${library_sources})
target_link_libraries(library_tests PRIVATE test_support nightjar_api nightjar_gpu)
gtest_discover_tests(library_tests NO_PRETTY_VALUES PROPERTIES ENVIRONMENT DARKNET_DEVICE=cpu)

# Each file of system/ uses the built program and library as a user would. Those named test_long_* take minutes.
# The others run concurrently, one per core, and only these use the default thread count.
set(multithreaded_tests test_darknet_parity test_demo test_library test_python test_train)
file(GLOB system_tests CONFIGURE_DEPENDS system/test_*.py)
foreach(file IN LISTS system_tests)
  cmake_path(GET file STEM name)
  add_test(NAME ${name} COMMAND ${NIGHTJAR_PYTHON} -B -m pytest -p no:cacheprovider -q -rs -s ${file}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set(environment NIGHTJAR_BUILD=${PROJECT_BINARY_DIR} NIGHTJAR_TEST_CACHE=${CMAKE_CURRENT_BINARY_DIR}/fixture_cache
                  DARKNET_DEVICE=cpu)
  set(properties TIMEOUT 3600)
  if(name MATCHES "^test_long_")
    set(properties LABELS long PROCESSORS 2 TIMEOUT 10800)
  elseif(NOT name IN_LIST multithreaded_tests)
    list(APPEND environment DARKNET_THREADS=1)
  endif()
  set_tests_properties(${name} PROPERTIES ${properties} ENVIRONMENT "${environment}"
                       SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
endforeach()

add_test(NAME arm64_on_all_images WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND ${NIGHTJAR_PYTHON} -B -m pytest -p no:cacheprovider -q -rs tests/system/test_arm64.py -k pretrained)
set_tests_properties(arm64_on_all_images PROPERTIES LABELS long TIMEOUT 3600
                     ENVIRONMENT "NIGHTJAR_TEST_LONG=1;NIGHTJAR_BUILD=${PROJECT_BINARY_DIR};DARKNET_DEVICE=cpu")

# CTest starts tests by descending COST, so that no slow file runs alone at the end.
set_tests_properties(test_fault_tolerance test_simulated_gpu test_simulated_gpu_kernels PROPERTIES COST 100)
set_tests_properties(test_arm64 test_checkpoints test_demo test_gpu_bundle test_install test_multi_node test_train
                     test_video_formats test_video_io test_workers PROPERTIES COST 40)
