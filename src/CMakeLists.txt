# The layers, in dependency order. docs/architecture.md describes each.

# Sets `result` to a C source that defines `array` as the bytes of `file` and a terminating zero. That is `source`, which
# uses #embed, or a generated file for MSVC, which lacks #embed.
function(get_embedding_source result source array file)
  if(MSVC)
    cmake_path(GET source FILENAME name)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${name})
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1,\n" bytes ${bytes})
    file(CONFIGURE OUTPUT ${source} CONTENT "${array}[] = {${bytes} 0};\n")
  endif()
  cmake_path(ABSOLUTE_PATH source)
  # ccache does not track embedded files, so the file's digest is part of the command.
  file(SHA1 ${file} digest)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -DEMBED_DIGEST=${digest})
  set(${result} ${source} PARENT_SCOPE)
endfunction()

nightjar_add_layer(config)

file(GLOB system_sources CONFIGURE_DEPENDS base/${NIGHTJAR_SYSTEM}/*.cpp)
nightjar_add_layer(base SOURCES ${system_sources} LINK deb::highway ${CMAKE_DL_LIBS})
target_link_libraries(nightjar_base PUBLIC Threads::Threads static_runtime)

if(TARGET deb::httplib)
  nightjar_add_layer(net DEPENDS base LINK deb::httplib fast_compile EXCLUDE no_http ports_module)
  add_library(darknet-http MODULE net/ports_module.cpp)
  target_link_libraries(darknet-http PRIVATE nightjar_net fast_compile)
else()
  nightjar_add_layer(net DEPENDS base LINK fast_compile EXCLUDE http_client http_server ports_module)
endif()

nightjar_add_layer(ops DEPENDS base)
# Without fused multiply-add, every CPU rounds the INT8 weights alike.
target_compile_options(nightjar_ops PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-ffp-contract=off>)

get_embedding_source(font image/font.c "const unsigned char nightjar_font" ${NIGHTJAR_FONT})
set_property(SOURCE image/font.c PROPERTY COMPILE_DEFINITIONS NIGHTJAR_FONT_FILE="${NIGHTJAR_FONT}")
nightjar_add_layer(image DEPENDS config ops SOURCES ${font} LINK deb::jpeg deb::exif deb::stb EXCLUDE opencv_module)
if(TARGET deb::opencv)
  add_library(darknet-opencv MODULE image/opencv_module.cpp)
  target_include_directories(darknet-opencv PRIVATE .)
  target_link_libraries(darknet-opencv PRIVATE deb::opencv)
endif()

nightjar_add_layer(media DEPENDS image)
if(TARGET deb::video)
  file(GLOB module_sources CONFIGURE_DEPENDS media/module/*.cpp)
  add_library(darknet-video MODULE ${module_sources})
  target_include_directories(darknet-video PRIVATE .)
  target_link_libraries(darknet-video PRIVATE deb::video)
endif()

nightjar_add_layer(model DEPENDS ops)
if(TARGET deb::curl)
  nightjar_add_layer(zoo DEPENDS model LINK deb::curl fast_compile EXCLUDE no_curl)
else()
  nightjar_add_layer(zoo DEPENDS model LINK fast_compile EXCLUDE curl_transfer)
endif()

nightjar_add_layer(backend DEPENDS ops)
nightjar_add_layer(backend/reference DEPENDS backend)
nightjar_add_layer(backend/cpu DEPENDS backend LINK deb::highway)
# Highway includes the translation unit once per instruction set, so it needs the unity file's name. MSVC has no macro
# for that. Two units compile concurrently.
if(CMAKE_UNITY_BUILD AND NOT MSVC)
  set_property(TARGET nightjar_backend_cpu PROPERTY UNITY_BUILD_BATCH_SIZE 13)
  target_compile_definitions(nightjar_backend_cpu PRIVATE HWY_TARGET_INCLUDE=__BASE_FILE__)
else()
  set_property(TARGET nightjar_backend_cpu PROPERTY UNITY_BUILD OFF)
endif()
# The fallback target is scalar code, and every vector has a size that is known at compile time.
target_compile_definitions(nightjar_backend_cpu PRIVATE HWY_BROKEN_EMU128=1
                           "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Highway's run-time dispatch would compile NEON with the AES extension, which the Raspberry Pi 4 lacks.
  target_compile_definitions(nightjar_backend_cpu PRIVATE HWY_COMPILE_ONLY_STATIC TOOLCHAIN_MISS_SYS_AUXV_H)
  # Scheduling before register allocation hoists the loads of a whole GEMM tile, which spills its accumulators.
  target_compile_options(nightjar_backend_cpu PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
nightjar_add_layer(backend/checks DEPENDS backend/reference)

# nightjar_gpu implements backend/gpu.hpp. It is linked last, so that tests can substitute the simulator.
nightjar_declare_layer(backend/cuda backend/checks)
nightjar_declare_layer(backend/no_gpu backend)
if(NIGHTJAR_HAS_CUDA)
  add_subdirectory(backend/cuda)
else()
  add_library(nightjar_gpu OBJECT backend/no_gpu/no_gpu.cpp)
  target_link_libraries(nightjar_gpu PUBLIC nightjar_backend)
endif()

nightjar_add_layer(device DEPENDS backend/cpu backend/reference LINK fast_compile)
nightjar_add_layer(engine DEPENDS backend model)
get_embedding_source(coco_names data/coco_names_text.c "const char nightjar_coco_names"
                     ${PROJECT_SOURCE_DIR}/data/coco.names)
nightjar_add_layer(data DEPENDS image model SOURCES ${coco_names} LINK deb::json)
nightjar_add_layer(detect DEPENDS data engine)
nightjar_add_layer(track DEPENDS media)

nightjar_add_layer(api OBJECT DEPENDS detect device track zoo)
nightjar_declare_layer(api detect device net track zoo)  # it includes the interface of darknet-http, and loads it on demand
target_include_directories(nightjar_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(nightjar_api PRIVATE NIGHTJAR_BUILDING)
# darknet.h declares global types such as `image` and `box`, so its users are a separate unit.
get_property(api_sources TARGET nightjar_api PROPERTY SOURCES)
set_property(SOURCE ${api_sources} PROPERTY UNITY_GROUP nightjar)
list(FILTER api_sources INCLUDE REGEX "/(darknet_[^/]*|prediction_cache\\.cpp)$")
set_property(SOURCE ${api_sources} PROPERTY UNITY_GROUP darknet)
set_property(TARGET nightjar_api PROPERTY UNITY_BUILD_MODE GROUP)

# Only the program links the remaining layers.
if(TARGET deb::markup)
  nightjar_add_layer(data/import DEPENDS data LINK deb::markup fast_compile EXCLUDE no_markup)
else()
  nightjar_add_layer(data/import DEPENDS data LINK fast_compile EXCLUDE markup)
endif()
nightjar_add_layer(eval DEPENDS detect LINK deb::json)
nightjar_add_layer(export DEPENDS eval LINK $<TARGET_NAME_IF_EXISTS:deb::protozero> fast_compile)
nightjar_add_layer(setup DEPENDS data/import eval zoo LINK fast_compile)

set(other_systems posix windows)
list(REMOVE_ITEM other_systems ${NIGHTJAR_SYSTEM})
if(TARGET deb::gloo AND TARGET deb::httplib)
  nightjar_add_layer(distributed DEPENDS backend net LINK deb::gloo deb::httplib EXCLUDE no_gloo .*_${other_systems})
else()
  nightjar_add_layer(distributed DEPENDS backend net EXCLUDE gloo rendezvous .*_${other_systems})
endif()

nightjar_add_layer(train DEPENDS device distributed eval LINK deb::json)
set_property(SOURCE train/checkpoint_state.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # tests link a sanitized copy
nightjar_add_layer(benchmark DEPENDS train LINK fast_compile)

get_embedding_source(page video/page.c "const char nightjar_page" ${CMAKE_CURRENT_SOURCE_DIR}/video/page.html)
nightjar_add_layer(video DEPENDS detect net track SOURCES ${page} LINK deb::json fast_compile)

nightjar_add_layer(cli OBJECT DEPENDS backend/checks benchmark export setup video
                   LINK $<TARGET_NAME_IF_EXISTS:deb::cli11> deb::json fast_compile EXCLUDE .*_${other_systems})

# A layer is built only if something links it.
get_property(layer_targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(FILTER layer_targets INCLUDE REGEX "^nightjar_")
set_property(TARGET ${layer_targets} PROPERTY EXCLUDE_FROM_ALL ON)
nightjar_add_layer_check()

# These definitions change with the installed packages, so only the layer `config` sees them.
foreach(name opencv video http)
  string(TOUPPER ${name} macro)
  target_compile_definitions(nightjar_config PRIVATE
                             NIGHTJAR_${macro}_MODULE="$<$<TARGET_EXISTS:darknet-${name}>:$<TARGET_FILE_NAME:darknet-${name}>>")
endforeach()
target_compile_definitions(nightjar_config PRIVATE NIGHTJAR_VERSION="${PROJECT_VERSION}"
                           NIGHTJAR_BUILD_TYPE="${CMAKE_BUILD_TYPE}")

add_front_ends("" nightjar_gpu ${PROJECT_BINARY_DIR})
add_library(Nightjar::darknet ALIAS libdarknet)
if(WIN32)  # the name that C# bindings load
  add_darknet_library(yolo_cpp_dll yolo_cpp_dll nightjar_gpu ${PROJECT_BINARY_DIR})
endif()
