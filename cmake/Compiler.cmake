# Compiler and OS options. Sets NIGHTJAR_SYSTEM, and defines the interface targets static_runtime and fast_compile.

find_program(NIGHTJAR_CCACHE ccache NO_CACHE)
foreach(language C CXX CUDA)
  if(NIGHTJAR_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
    set(CMAKE_${language}_COMPILER_LAUNCHER ${NIGHTJAR_CCACHE})
  endif()
endforeach()

if(MSVC)
  set(CMAKE_MSVC_RUNTIME_LIBRARY "MultiThreaded$<$<CONFIG:Debug>:Debug>")
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:/utf-8;/bigobj;/Zc:preprocessor;/Zc:__cplusplus;/wd5030>")
else()
  # Designated initializers that leave fields at their defaults are this code's idiom. The two math options let loops
  # with comparisons and sqrt be vectorized, and change no result.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wno-missing-field-initializers>"
                      "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math;-ffunction-sections;-fdata-sections>")
  add_link_options(LINKER:--gc-sections LINKER:--as-needed)
endif()
if(NIGHTJAR_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${NIGHTJAR_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${NIGHTJAR_SANITIZE})
endif()

# A lower optimization level, for code that is not performance-critical.
add_library(fast_compile INTERFACE)
target_compile_options(fast_compile INTERFACE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANG_AND_ID:CXX,GNU>>:-O1>)

# Links the C++ runtime statically, so that programs start on a system that has an older one, or none.
add_library(static_runtime INTERFACE)
if(WIN32)
  set(NIGHTJAR_SYSTEM windows)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00 _CRT_SECURE_NO_WARNINGS)
  target_link_libraries(static_runtime INTERFACE synchronization shell32 $<$<BOOL:${MINGW}>:stdc++exp>)
else()
  set(NIGHTJAR_SYSTEM posix)
  # The unwinder is the system's, because Gloo's exceptions pass through both runtimes.
  target_link_options(static_runtime INTERFACE -static-libstdc++ LINKER:--exclude-libs,ALL)
  # libgcc's arithmetic helpers are linked statically, since an older system lacks some that std::format needs.
  target_link_libraries(static_runtime INTERFACE gcc)
endif()
if(MINGW)
  target_link_options(static_runtime INTERFACE -static)
  # GCC spills wide vectors with aligned moves, to a stack that it does not align on Windows.
  add_compile_options(-Wa,-muse-unaligned-vector-move)
endif()
