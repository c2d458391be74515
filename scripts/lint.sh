#!/usr/bin/env bash
# Checks format and static analysis. Usage: scripts/lint.sh BUILD_DIRECTORY [FILE...]
set -euo pipefail
build=$1
shift

list_sources() { git ls-files --cached --others --exclude-standard "$@"; }

list_sources '*.cpp' '*.hpp' '*.cu' '*.cuh' '*.c' '*.h' | xargs clang-format-22 --dry-run --Werror

[[ -x $build/venv/bin/pip ]] || /usr/bin/python3 -m venv "$build/venv"
"$build/venv/bin/pip" install --quiet ruff mypy numpy
"$build/venv/bin/ruff" check .
"$build/venv/bin/ruff" format --check .
{ list_sources '*.py' ':!tests' && list_sources 'tests/gpu_bundle/*.py'; } |
  xargs "$build/venv/bin/mypy" --strict --cache-dir "$build/mypy_cache"

# Clang must read the headers of the compiler that builds the project, not those of the system's older GCC.
# Kernels have the same source for every instruction set, so one is enough to analyze.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$build/CMakeCache.txt")
flags=(-nostdinc++ -Wno-unknown-warning-option -DHWY_COMPILE_ONLY_STATIC -march=skylake-avx512 -mf16c -O3 -fPIC)
for directory in $("$compiler" -x c++ -E -v /dev/null 2>&1 | grep '^ /.*/c++' | grep -v cc1plus); do
  flags+=("-isystem$directory")
done

# The standard library is parsed once, and not for every file. The precompiled header also replaces clang-tidy's
# predefined macros, so __clang_analyzer__ must be defined explicitly.
flags+=(-D__clang_analyzer__)
precompiled=$(realpath "$build")/standard
printf '#include <%s>\n' algorithm atomic chrono cmath deque expected filesystem format fstream functional future map \
  mutex numeric print ranges set thread unordered_map variant vector >"$precompiled.hpp"
clang++-22 "${flags[@]}" -std=c++23 -fno-math-errno -fpch-instantiate-templates "$precompiled.hpp" -o "$precompiled.pch"

# Following calls into the standard library doubles the time, so only `make test-long` enables it.
[[ ${FOLLOW_LIBRARY-} ]] || flags+=(-Xclang -analyzer-config -Xclang c++-stdlib-inlining=false)

# Huge pages save clang-tidy many page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=$((64 << 20))

# The files for Windows need its headers, and are left out.
{ (($#)) && printf '%s\n' "$@" || list_sources '*.cpp' '*.cu' ':!*windows*'; } |
  scripts/clang_tidy.py "$build" "$precompiled.pch" "${flags[@]}"
