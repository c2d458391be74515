# Runs at install time. Copies the libraries that `files` need into `destination`, with their licenses.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${files} RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|ssl|crypto|z)\\.so)")
foreach(library IN LISTS dependencies)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real_path)
  file(INSTALL ${real_path} DESTINATION ${CMAKE_INSTALL_PREFIX}/${destination} RENAME ${name} TYPE FILE)
  cmake_path(GET real_path FILENAME versioned_name)
  execute_process(COMMAND dpkg-query --search */${versioned_name} OUTPUT_VARIABLE owner ERROR_QUIET)
  if(owner MATCHES "^([^:]+):")
    file(INSTALL /usr/share/doc/${CMAKE_MATCH_1}/copyright DESTINATION ${CMAKE_INSTALL_PREFIX}/${destination}
         RENAME ${name}.copyright OPTIONAL TYPE FILE)
  endif()
endforeach()
