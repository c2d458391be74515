#!/usr/bin/env bash
# Cross-builds darknet and libdarknet.so for the CPU of a 64-bit ARM machine that runs Debian 12 or a later system.
# The compiler comes from conda-forge, through micromamba, unless ARM64_TOOLCHAIN is set; Debian's is too old. Debian's
# arm64 packages are unpacked into a sysroot, so the system's own packages do not change. OPENCV=1 adds video support.
#
# Usage: scripts/build-arm64.sh OUTPUT_DIRECTORY [CMAKE_ARGUMENT...]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
output_directory=$(realpath "$1")
export ARM64_TOOLCHAIN=${ARM64_TOOLCHAIN:-$output_directory/toolchain} ARM64_SYSROOT=$output_directory/sysroot
packages="libc6-dev $("$root/scripts/install-deps.sh" --list build)"
opencv=OFF
if [[ ${OPENCV-} == 1 ]]; then
  packages+=" $("$root/scripts/install-deps.sh" --list video)"
  opencv=ON
fi

[[ -x $ARM64_TOOLCHAIN/bin/aarch64-conda-linux-gnu-g++ ]] ||
  micromamba create --quiet --yes --prefix "$ARM64_TOOLCHAIN" --channel conda-forge gxx_impl_linux-aarch64

create_sysroot() {
  local state=$output_directory/apt
  rm -rf "$ARM64_SYSROOT" "$state"
  mkdir -p "$ARM64_SYSROOT" "$state"/{lists,archives}/partial
  local apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
             -oDir::State="$state" -oDir::State::status=/dev/null -oDir::Cache="$state")
  "${apt[@]}" update
  # shellcheck disable=SC2086
  "${apt[@]}" install --download-only --no-install-recommends $packages
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$ARM64_SYSROOT"; done
  # An absolute link would point outside the sysroot.
  find "$ARM64_SYSROOT" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$ARM64_SYSROOT$(readlink "$link")" "$link"
  done
  rm -rf "$state"
  echo "$packages" >"$ARM64_SYSROOT/packages"
}

[[ $(cat "$ARM64_SYSROOT/packages" 2>/dev/null) == "$packages" ]] || create_sysroot
cmake -S "$root" -B "$output_directory" --toolchain "$root/cmake/arm64.cmake" --log-level=WARNING \
  -DNIGHTJAR_{CUDA,CUDNN,GLOO}=OFF -DNIGHTJAR_OPENCV=$opencv "${@:2}"
cmake --build "$output_directory" --parallel "${JOBS:-$(nproc)}"
