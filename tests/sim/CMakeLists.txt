# The CUDA backend's own sources, compiled for the CPU over the shim. None of this is in a release build.

nightjar_find(deb::boost_context PACKAGE libboost-context-dev HEADER boost/context/detail/fcontext.hpp
              LIBRARIES boost_context)
file(GLOB shim_sources CONFIGURE_DEPENDS shim/*.cpp)
if(NOT NIGHTJAR_NCCL_INCLUDE_DIR)
  list(FILTER shim_sources EXCLUDE REGEX "/nccl\\.cpp$")
endif()
if(NOT NIGHTJAR_CUDNN_INCLUDE_DIR)
  message(FATAL_ERROR "The simulator needs cudnn.h. Install libcudnn9-dev-cuda-${CUDAToolkit_VERSION_MAJOR}, and build "
                      "without CUDNN=0.")
endif()
set(fp16_options -Wno-psabi $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-mf16c>)
# These define classes whose members have internal linkage, which GCC accepts only in the main file of a compilation.
set_source_files_properties(shim/kernel_executor.cpp shim/runtime.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The scheduler and the instruction emulation are not under test and dominate the run time, so every build shares one
# optimized copy without sanitizers.
set(executor_pattern "/(fiber|kernel_executor|ptx_emulation|simulator_config)\\.cpp$")
set(executor_sources ${shim_sources})
list(FILTER executor_sources INCLUDE REGEX ${executor_pattern})
list(FILTER shim_sources EXCLUDE REGEX ${executor_pattern})
add_library(kernel_executor STATIC ${executor_sources})
target_include_directories(kernel_executor PUBLIC shim)
target_link_libraries(kernel_executor PUBLIC nightjar_base nightjar_cuda_headers deb::boost_context)
target_compile_options(kernel_executor PRIVATE -O3 ${fp16_options})

set_source_files_properties(${NIGHTJAR_KERNEL_SOURCES} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
# The tests spend most of their time in these kernels, so they get -O2 in the sanitized build too.
set(kernel_directory ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels)
set_source_files_properties(${kernel_directory}/tensor_io.cu PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(${kernel_directory}/conv_fp32.cu PROPERTIES COMPILE_OPTIONS "-O2;-include;unrolled_fp32_tile.hpp")

# An object library that replaces nightjar_gpu.
function(add_simulated_gpu name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC nightjar_backend_checks kernel_executor)
  target_compile_definitions(${name} PRIVATE NIGHTJAR_CUDA_ARCHITECTURES=61,75,80,90)
  # Kernels read memory through wider types, as nvcc allows.
  target_compile_options(${name} PRIVATE -fno-strict-aliasing ${fp16_options})
endfunction()

add_simulated_gpu(simulated_gpu ${NIGHTJAR_KERNEL_SOURCES} ${NIGHTJAR_CUDA_HOST_SOURCES} ${shim_sources})
target_compile_options(simulated_gpu PRIVATE -O2)
add_front_ends(sim_ simulated_gpu ${PROJECT_BINARY_DIR}/sim)
add_custom_target(sim DEPENDS sim_darknet sim_libdarknet)

if(NOT NIGHTJAR_TESTS)
  return()
endif()

add_executable(sim_library_tests library_test.cpp)
target_include_directories(sim_library_tests PRIVATE ../library)
target_link_libraries(sim_library_tests PRIVATE test_support nightjar_api simulated_gpu)
gtest_discover_tests(sim_library_tests)

add_simulated_gpu(sanitized_gpu ${NIGHTJAR_KERNEL_SOURCES} ${NIGHTJAR_CUDA_HOST_SOURCES} ${shim_sources})
target_link_libraries(sanitized_gpu PRIVATE sanitizer_options)
target_compile_options(sanitized_gpu PRIVATE --param=asan-use-after-return=0)  # its fake stacks do not work with fibers
set_target_properties(sanitized_gpu PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(sim_test_objects OBJECT inference_test.cpp augmentation_test.cpp kernels_test.cpp networks_test.cpp simulator_test.cpp
            step_runner_test.cpp)
target_link_libraries(sim_test_objects PUBLIC test_support nightjar_benchmark kernel_executor)
add_executable(sim_tests)
target_link_libraries(sim_tests PRIVATE sim_test_objects sanitized_gpu sanitizer_options)
gtest_discover_tests(sim_tests NO_PRETTY_VALUES PROPERTIES ENVIRONMENT ${sanitizer_environment})
foreach(architecture sm61 sm75 sm80 sm90)
  add_test(NAME every_tile_on_${architecture} COMMAND sim_tests --gtest_filter=*PassesTheKernelTable/${architecture}_*)
  set_tests_properties(every_tile_on_${architecture} PROPERTIES LABELS long TIMEOUT 3600
                       ENVIRONMENT "NIGHTJAR_TEST_LONG=1;${sanitizer_environment}")
endforeach()
add_test(NAME default_nccl_timeout WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND ${NIGHTJAR_PYTHON} -B -m pytest -p no:cacheprovider -q tests/system/test_simulated_gpu.py -k hung_nccl)
set_tests_properties(default_nccl_timeout PROPERTIES LABELS long
                     ENVIRONMENT "NIGHTJAR_TEST_LONG=1;NIGHTJAR_BUILD=${PROJECT_BINARY_DIR};DARKNET_DEVICE=cpu")

# The tests must detect a broken kernel: each mutant is the tile kernels with one edit, and must fail the table.
set(tile_header ${kernel_directory}/tensor_core_tile.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tile_header})
file(READ ${tile_header} original)
function(add_mutant name from to)
  string(REPLACE "${from}" "${to}" mutated "${original}")
  if(mutated STREQUAL original)
    message(FATAL_ERROR "tensor_core_tile.cuh no longer has '${from}'; update the mutant ${name}")
  endif()
  file(GENERATE OUTPUT ${name}/backend/cuda/kernels/tensor_core_tile.cuh CONTENT "${mutated}")
  add_simulated_gpu(${name}_kernels ${kernel_directory}/conv_tensor_core.cu)
  target_include_directories(${name}_kernels BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name})
  target_compile_options(${name}_kernels PRIVATE -O1)
  set_target_properties(${name}_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_executable(${name} "$<FILTER:$<TARGET_OBJECTS:simulated_gpu>,EXCLUDE,conv_tensor>")
  target_link_libraries(${name} PRIVATE ${name}_kernels sim_test_objects)
  add_test(NAME ${name} COMMAND ${name} --gtest_filter=*PassesTheKernelTable/sm80_f16)
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "1 FAILED TEST")
endfunction()
add_mutant(mutant_without_barrier "ptx::sync_threads();  // k_tile's operands" "// k_tile's operands")
add_mutant(mutant_without_wait "wait_for_copies(prefetch_distance - 1)" "wait_for_copies(prefetch_distance)")
add_mutant(mutant_with_swapped_fragments "(accumulators, a, b0, b1)" "(accumulators, a, b1, b0)")
