# Installing, and the packages made from that. The components are:
#   main     the program, the library, its headers and the files that find them
#   bundled  copies of the libraries that those need; only the tarball has it
#   wheel    the library, the program and what they need, inside the Python package

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
set(private_library_directory ${CMAKE_INSTALL_LIBDIR}/nightjar)

# The package as it is in a wheel, for use from the build directory.
file(GLOB python_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/nightjar/*.py)
if(NOT WIN32)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/nightjar)
  foreach(file IN LISTS python_files ITEMS ${PROJECT_BINARY_DIR}/libdarknet.so)
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${PROJECT_BINARY_DIR}/python/nightjar/${name} SYMBOLIC)
  endforeach()
  # DT_RPATH, unlike DT_RUNPATH, also applies to the dependencies of bundled libraries.
  file(RELATIVE_PATH program_to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/nightjar)
  set_property(TARGET libdarknet PROPERTY INSTALL_RPATH $ORIGIN/nightjar)
  target_link_options(libdarknet PRIVATE LINKER:--disable-new-dtags)
  if(TARGET darknet)
    set_property(TARGET darknet PROPERTY INSTALL_RPATH $ORIGIN/${program_to_libraries})
    target_link_options(darknet PRIVATE LINKER:--disable-new-dtags)
  endif()
endif()

# Installs what the targets link beyond Debian's base system, with each library's license.
function(install_runtime_dependencies component destination)
  list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE files)
  install(CODE "set(files \"${files}\")\nset(destination ${destination})\ninclude(${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake)"
          COMPONENT ${component} EXCLUDE_FROM_ALL)
endfunction()

# CMake pads the build RPATH of an installed target with colons, and the loader reads an empty entry as the working
# directory. So `target` is linked with the entries of both RPATHs, and its copy in `destination` keeps only INSTALL_RPATH.
function(set_exact_rpaths target destination)
  if(WIN32)
    return()
  endif()
  get_property(install_rpath TARGET ${target} PROPERTY INSTALL_RPATH)
  set(build_rpath ${CMAKE_BUILD_RPATH} ${install_rpath})
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
                        INSTALL_RPATH "${build_rpath}")
  list(JOIN install_rpath : install_rpath)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "\${CMAKE_INSTALL_PREFIX}")
  install(CODE "file(RPATH_SET FILE \"\$ENV{DESTDIR}${destination}/$<TARGET_FILE_NAME:${target}>\"
                     NEW_RPATH \"${install_rpath}\")")
endfunction()

if(SKBUILD)
  set_target_properties(libdarknet darknet PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  set_property(TARGET libdarknet PROPERTY VERSION)  # a wheel cannot contain symbolic links
  set_property(TARGET libdarknet PROPERTY SOVERSION)
  install(TARGETS libdarknet darknet LIBRARY DESTINATION nightjar COMPONENT wheel
          RUNTIME DESTINATION nightjar COMPONENT wheel)
  foreach(module darknet-opencv darknet-video)
    if(TARGET ${module})
      install(TARGETS ${module} LIBRARY DESTINATION nightjar/lib COMPONENT wheel)
    endif()
  endforeach()
  if(NOT WIN32)
    install_runtime_dependencies(wheel nightjar/lib libdarknet darknet)
  endif()
  return()
endif()

set_property(TARGET libdarknet PROPERTY EXPORT_NAME darknet)
install(TARGETS libdarknet EXPORT Nightjar INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(bundled_targets libdarknet)
set_exact_rpaths(libdarknet ${CMAKE_INSTALL_LIBDIR})
foreach(target darknet yolo_cpp_dll darknet-opencv darknet-video darknet-http)
  if(TARGET ${target})
    install(TARGETS ${target} LIBRARY DESTINATION ${private_library_directory})
    if(target STREQUAL darknet)
      set_exact_rpaths(${target} ${CMAKE_INSTALL_BINDIR})
    else()
      set_exact_rpaths(${target} ${private_library_directory})
    endif()
    list(APPEND bundled_targets ${target})
  endif()
endforeach()
list(REMOVE_ITEM bundled_targets darknet-opencv darknet-video)  # they need a hundred libraries
if(NOT WIN32)
  install_runtime_dependencies(bundled ${private_library_directory} ${bundled_targets})
endif()
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY cfg data DESTINATION share/nightjar)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/nightjar)
install(DIRECTORY docs examples DESTINATION share/doc/nightjar)

install(EXPORT Nightjar NAMESPACE Nightjar:: FILE NightjarConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Nightjar)
write_basic_package_version_file(NightjarConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/NightjarConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Nightjar)
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT nightjar.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@to_headers@

Name: Nightjar
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -ldarknet
]])
install(FILES ${PROJECT_BINARY_DIR}/nightjar.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB TGZ)
if(WIN32)
  set(CPACK_GENERATOR ZIP)
endif()
set(CPACK_PACKAGE_NAME nightjar)
set(CPACK_PACKAGE_CONTACT "The Nightjar project")
set(CPACK_PACKAGE_DESCRIPTION "It reads Darknet's cfg files, weights and datasets, and has its commands and library.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/EachPackage.cmake)
include(CPack)
