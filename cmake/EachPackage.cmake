# CPack runs this once per generator. Only the tarball gets the `bundled` component (third-party libraries); the .deb
# declares those libraries as dependencies.
if(CPACK_GENERATOR STREQUAL "TGZ")
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_directory)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build_directory} Nightjar bundled /)
endif()
