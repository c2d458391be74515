#!/usr/bin/env bash
# Cross-builds darknet.exe, darknet.dll and yolo_cpp_dll.dll for the CPU, on Debian 12.
# The compiler comes from conda-forge, through micromamba, unless MINGW_FOLDER is set; Debian's is too old. The
# libraries are built from Debian's source packages.
#
# Usage: scripts/build-windows.sh OUTPUT_DIRECTORY
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
output_directory=$(realpath "$1")
export MINGW_FOLDER=${MINGW_FOLDER:-$output_directory/mingw} WINDOWS_LIBRARIES=$output_directory/libraries
tool_prefix=$MINGW_FOLDER/bin/x86_64-w64-mingw32
cross_flags=(--toolchain "$root/cmake/mingw.cmake" -DCMAKE_BUILD_TYPE=Release --log-level=WARNING)

"$root/scripts/install-deps.sh" build windows
[[ -x $tool_prefix-g++ ]] ||
  micromamba create --quiet --yes --prefix "$MINGW_FOLDER" --channel conda-forge gxx_impl_win-64

fetch_sources() {
  mkdir -p apt/lists/partial
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
    [[ ! -f $list ]] || sed -E 's/^(Types: )?deb( |$)/\1deb-src\2/' "$list" >"apt/$(basename "$list")"
  done
  local apt=(apt-get -qq -oDir::Etc::SourceList=/dev/null -oDir::Etc::SourceParts="$PWD/apt"
             -oDir::State::Lists="$PWD/apt/lists" -oDir::Cache="$PWD/apt")
  "${apt[@]}" update
  "${apt[@]}" source highway libjpeg-turbo libexif
}

# Usage: build_static_library NAME COMPILER_ARGUMENTS...
build_static_library() {
  rm -f ./*.o
  "$tool_prefix-gcc" -O2 -w -c "${@:2}"
  "$tool_prefix-ar" rcs "$WINDOWS_LIBRARIES/lib/lib$1.a" ./*.o
}

build_libraries() {
  mkdir -p "$WINDOWS_LIBRARIES"/{include,lib}
  cp -r /usr/include/{hwy,libexif,stb,CLI,nlohmann,protozero} "$WINDOWS_LIBRARIES/include"
  build_static_library hwy -I highway-*/ highway-*/hwy/{aligned_allocator,per_target,targets}.cc
  printf '#include <stb/stb_%s.h>\n' image image_write truetype >stb.c
  build_static_library stb -I "$WINDOWS_LIBRARIES/include" -DSTB_{IMAGE,IMAGE_WRITE,TRUETYPE}_IMPLEMENTATION stb.c
  echo '#define GETTEXT_PACKAGE "libexif"' >config.h
  build_static_library exif -std=gnu17 -I. -I "$WINDOWS_LIBRARIES/include" -iquote libexif-*/libexif \
    -idirafter libexif-*/ libexif-*/libexif/{*,*/*}.c
  cmake -S libjpeg-turbo-*/ -B jpeg "${cross_flags[@]}" -Wno-deprecated -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DENABLE_SHARED=OFF --install-prefix "$WINDOWS_LIBRARIES"
  cmake --build jpeg --parallel "$(nproc)" --target jpeg-static >/dev/null
  cp jpeg/libjpeg.a "$WINDOWS_LIBRARIES/lib"
  cp jpeg/jconfig.h libjpeg-turbo-*/j{peglib,error,morecfg}.h "$WINDOWS_LIBRARIES/include"
}

if [[ ! -f $WINDOWS_LIBRARIES/lib/libjpeg.a ]]; then
  rm -rf "$output_directory/sources" && mkdir "$output_directory/sources"
  (cd "$output_directory/sources" && fetch_sources && build_libraries)
fi
cmake -S "$root" -B "$output_directory" "${cross_flags[@]}" -DNIGHTJAR_{CUDA,CUDNN,OPENCV,GLOO}=OFF \
  -DNIGHTJAR_EXAMPLES=ON -DNIGHTJAR_FONT=/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf
cmake --build "$output_directory" --parallel "$(nproc)"
