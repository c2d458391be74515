# The program and the library with kernels compiled to PTX only. A newer GPU then runs an older architecture's code path.

foreach(architecture 75 86)
  set(name ptx${architecture})
  add_kernel_library(${name}_kernels ${architecture}-virtual)
  add_library(${name}_gpu INTERFACE)
  target_sources(${name}_gpu INTERFACE $<TARGET_OBJECTS:nightjar_gpu>)
  target_link_libraries(${name}_gpu INTERFACE nightjar_backend_checks ${name}_kernels CUDA::cudart_static)
  add_front_ends(${name}_ ${name}_gpu ${PROJECT_BINARY_DIR}/${name})
  list(APPEND targets ${name}_darknet ${name}_libdarknet)
endforeach()
add_custom_target(ptx_builds DEPENDS ${targets})
