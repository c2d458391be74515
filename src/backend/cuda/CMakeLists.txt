file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER host_sources EXCLUDE REGEX "/platform\\.cpp$")
if(NIGHTJAR_CUDNN_INCLUDE_DIR)
  list(FILTER host_sources EXCLUDE REGEX "/no_cudnn\\.cpp$")
else()
  list(FILTER host_sources EXCLUDE REGEX "/cudnn_conv\\.cpp$")
endif()

find_path(nccl_include_dir nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} NO_CACHE)
if(nccl_include_dir)
  list(FILTER host_sources EXCLUDE REGEX "/no_nccl\\.cpp$")
else()
  list(FILTER host_sources EXCLUDE REGEX "/nccl_group\\.cpp$")
endif()
set(NIGHTJAR_NCCL_INCLUDE_DIR ${nccl_include_dir} CACHE INTERNAL "")

# The digest is part of the autotune cache's key, so that changed kernels are tested and timed again.
file(GLOB interface_files ../*.hpp ../checks/*)
file(GLOB_RECURSE inputs ../../ops/*.hpp *.cu *.cuh *.?pp)
list(APPEND inputs ${interface_files})
set(digest "${CUDAToolkit_VERSION} ${NIGHTJAR_BUILT_ARCHITECTURES} ${CMAKE_BUILD_TYPE}")
foreach(file IN LISTS inputs)
  file(SHA1 ${file} hash)
  string(SHA1 digest "${digest} ${hash}")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs})
file(CONFIGURE OUTPUT generated/cuda_digest.hpp CONTENT "#pragma once\n#define NIGHTJAR_CUDA_DIGEST \"${digest}\"\n")

# For the simulator, which builds the same files.
set(NIGHTJAR_KERNEL_SOURCES ${kernel_sources} CACHE INTERNAL "")
set(NIGHTJAR_CUDA_HOST_SOURCES ${host_sources} CACHE INTERNAL "")
add_library(nightjar_cuda_headers INTERFACE)
target_include_directories(nightjar_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                           ${CMAKE_CURRENT_BINARY_DIR}/generated
                           $<$<BOOL:${NIGHTJAR_CUDNN_INCLUDE_DIR}>:${NIGHTJAR_CUDNN_INCLUDE_DIR}>
                           $<$<BOOL:${nccl_include_dir}>:${nccl_include_dir}>)

# The remaining arguments are the library's CUDA_ARCHITECTURES.
function(add_kernel_library name)
  add_library(${name} STATIC ${NIGHTJAR_KERNEL_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${name} PRIVATE -Wno-deprecated-gpu-targets)
  # clang-tidy analyzes the kernels through the simulator's compile commands.
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES "${ARGN}" EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
  set(convolutions ${NIGHTJAR_KERNEL_SOURCES})
  list(FILTER convolutions INCLUDE REGEX "/(conv|wgrad)_[^/]*$")
  # Where warnings are errors, so is a convolution that spills registers. The hardware's exponential and reciprocal are
  # accurate to about 1e-6, and without them activations are compute-bound.
  set_property(SOURCE ${convolutions} PROPERTY COMPILE_OPTIONS -Xptxas=--warn-on-spills --use_fast_math)
  set_property(SOURCE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernels/batch_norm.cu PROPERTY COMPILE_OPTIONS --use_fast_math)
endfunction()
add_kernel_library(nightjar_kernels ${CMAKE_CUDA_ARCHITECTURES})

add_library(nightjar_gpu OBJECT ${host_sources} runtime/platform.cpp)
target_link_libraries(nightjar_gpu PUBLIC nightjar_backend_checks nightjar_kernels CUDA::cudart_static
                      PRIVATE nightjar_cuda_headers)
target_compile_definitions(nightjar_gpu PRIVATE NIGHTJAR_CUDA_ARCHITECTURES=${NIGHTJAR_BUILT_ARCHITECTURES})
