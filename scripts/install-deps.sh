#!/usr/bin/env bash
# Installs the Debian packages that are missing from the named groups. With --list GROUP, prints its packages.
set -euo pipefail

declare -A groups=(
  [build]="libhwy-dev libjpeg62-turbo-dev libexif-dev libstb-dev libcli11-dev nlohmann-json3-dev fonts-dejavu-core
           libgloo-dev libcpp-httplib-dev libprotozero-dev libpugixml-dev libyaml-cpp-dev libcurl4-openssl-dev"
  [test]="libgtest-dev libgmock-dev librapidcheck-dev libboost-context-dev python3-pytest python3-numpy python3-pil
          iproute2 g++-12 pkgconf locales"
  [lint]="clang-22 clang-format-22 clang-tidy-22 libclang-rt-22-dev python3-venv"
  [packages]="dpkg-dev file python3-venv"
  [bundle]="python3-numpy xz-utils"
  [windows]="dpkg-dev nasm"
  [fuzz]="clang-22 libclang-rt-22-dev"
  [wine]="wine wine64"
  [arm64]="qemu-user"
  [video]="libopencv-highgui-dev libopencv-videoio-dev libopencv-video-dev libavformat-dev libavcodec-dev libswscale-dev
           libtiff-dev libxcb1-dev"
  [live]="chromium-driver python3-selenium python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good gstreamer1.0-plugins-ugly"
)

groups[opencv]="${groups[video]} xvfb xauth xdotool ffmpeg"

if [[ ${1-} == --list ]]; then
  echo "${groups[$2]}"
  exit 0
fi

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian, so nothing was installed. docs/building.md lists what is needed." >&2
  exit 0
fi

missing=()
for group in "$@"; do
  for package in ${groups[$group]}; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}"
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
