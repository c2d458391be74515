#!/usr/bin/env bash
# Fuzzes each parser under ASan and UBSan. Usage: scripts/fuzz.sh DIRECTORY [SECONDS [PARSER...]]
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
mkdir -p "$1" && cd "$1"
seconds=${2:-600}
parsers=("${@:3}")
((${#parsers[@]})) || parsers=(cfg data list labels weights calibration state image importers)

flags="-std=c++23 -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
flags+=" --gcc-install-dir=$(dirname "$(g++ -print-libgcc-file-name)")"
rm -f ./*.o
printf '%s\n' "$root"/tests/fuzz/*.cpp "$root"/src/{base,base/posix,config,model,data,data/import}/*.cpp \
  "$root"/src/{train/checkpoint_state,image/{image,image_format,jpeg,pnm,opencv}}.cpp | grep -v no_markup |
  xargs -P "$(nproc)" -n 1 clang++-22 $flags -fsanitize=fuzzer-no-link -I"$root/src" -c \
    -DNIGHTJAR_{VERSION,BUILD_TYPE,OPENCV_MODULE,VIDEO_MODULE,HTTP_MODULE}='""'
clang++-22 $flags -fsanitize=fuzzer -static-libstdc++ ./*.o -l{jpeg,exif,stb,pugixml,yaml-cpp} -o fuzzer

printf '%s\n' "${parsers[@]}" | xargs -P "$(nproc)" -I{} sh -c "mkdir -p {}/corpus && cd {} &&
  PARSER={} ../fuzzer -max_total_time=$seconds -timeout=10 -max_len=4096 corpus 2>log; status=\$?
  echo {}: \$(tail -n 1 log); exit \$status"
