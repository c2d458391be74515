# Usage: cmake -DTABLE=<layers.cmake> -DROOT=<source directory> -P CheckLayers.cmake
# Fails if a source under ROOT includes a header of a layer that its own layer does not depend on.

cmake_minimum_required(VERSION 4.4)
include(${TABLE})

# Sets `result` to the innermost layer that contains `path`, or to "".
function(find_layer result path)
  while(path AND NOT path IN_LIST layers)
    cmake_path(GET path PARENT_PATH path)
  endwhile()
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE sources RELATIVE ${ROOT} ${ROOT}/*.?pp ${ROOT}/*.cu ${ROOT}/*.cuh)
foreach(source IN LISTS sources)
  find_layer(layer ${source})
  if(NOT layer)
    message(SEND_ERROR "src/${source} is in no layer. Add its directory to src/CMakeLists.txt.")
    continue()
  endif()
  file(STRINGS ${ROOT}/${source} includes REGEX "^#include \"")
  list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "\\1")
  foreach(header IN LISTS includes)
    find_layer(header_layer ${header})
    if(header MATCHES "\\.\\./" OR (header_layer AND NOT header_layer IN_LIST allowed_${layer}))
      message(SEND_ERROR "src/${source} includes ${header}, but the layer ${layer} does not depend on that header's. "
                         "Move the code, or declare the dependency in src/CMakeLists.txt.")
    endif()
  endforeach()
endforeach()
