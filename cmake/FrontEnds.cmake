# Links the program and the shared library. Tests link them again over other GPU backends.

function(add_darknet_library target name gpu_backend output_directory)
  add_library(${target} SHARED)
  add_dependencies(${target} check_layers)
  target_link_libraries(${target} PRIVATE nightjar_api ${gpu_backend})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE CXX PDB_NAME ${target}
                        RUNTIME_OUTPUT_DIRECTORY ${output_directory} LIBRARY_OUTPUT_DIRECTORY ${output_directory})
  if(WIN32)
    set_target_properties(${target} PROPERTIES PREFIX "")
  else()
    set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
    # The library is never unloaded, because it runs threads and registers fork and thread-exit handlers.
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports} VERSION ${PROJECT_VERSION} SOVERSION 0)
  endif()
endfunction()

# Defines <prefix>libdarknet and <prefix>darknet.
function(add_front_ends prefix gpu_backend output_directory)
  add_darknet_library(${prefix}libdarknet darknet ${gpu_backend} ${output_directory})
  if(NIGHTJAR_PROGRAM)
    add_executable(${prefix}darknet)
    add_dependencies(${prefix}darknet check_layers)
    target_link_libraries(${prefix}darknet PRIVATE nightjar_cli ${gpu_backend})
    set_target_properties(${prefix}darknet PROPERTIES OUTPUT_NAME darknet LINKER_LANGUAGE CXX
                          RUNTIME_OUTPUT_DIRECTORY ${output_directory})
  endif()
endfunction()
