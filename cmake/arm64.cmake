# The toolchain file of scripts/build-arm64.sh, which sets ARM64_TOOLCHAIN and ARM64_SYSROOT.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER $ENV{ARM64_TOOLCHAIN}/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER $ENV{ARM64_TOOLCHAIN}/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_SYSROOT $ENV{ARM64_SYSROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)

# This compiler does not know Debian's multiarch directories.
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(multiarch_directory ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
foreach(language C CXX)
  set(CMAKE_${language}_FLAGS_INIT "-Wno-psabi -B${multiarch_directory} -idirafter ${CMAKE_SYSROOT}/usr/include/aarch64-linux-gnu")
endforeach()
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-Wl,-rpath-link,${multiarch_directory}:${CMAKE_SYSROOT}/lib/aarch64-linux-gnu")
endforeach()
