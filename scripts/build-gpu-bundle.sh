#!/usr/bin/env bash
# Packs BUILD_DIRECTORY/nightjar-gpu-bundle.tar.xz. `make gpu-bundle` builds the programs and then calls this.
#
# Usage: scripts/build-gpu-bundle.sh BUILD_DIRECTORY TEST_DATA_DIRECTORY
set -euo pipefail
build=$(realpath "$1")
data=$(realpath "$2")
name=nightjar-gpu-bundle
bundle=$build/$name
rm -rf "$bundle"
mkdir -p "$bundle"/{native,ptx75,ptx86,lib,licenses,shared,driver,bench,python/bin,python/lib/python3/dist-packages}

for file in darknet libdarknet.so; do
  strip -o "$bundle/native/$file" "$build/$file"
  for variant in ptx75 ptx86; do strip -o "$bundle/$variant/$file" "$build/$variant/$file"; done
done
cp tests/gpu_bundle/*.py "$bundle/driver"
cp bench/{common,compare_gpu}.py "$bundle/bench"
cp tests/gpu_bundle/run LICENSE "$bundle"
(cd "$data" && cp -rL --no-preserve=mode --parents README.md darknet-cfg data/{bccd,coco74} reference/{cfg,forward} \
  reference/*.result.json models/{LICENSE,coco.names,yolo-fastest*} tools/{conformance,torchnet}.py "$bundle/shared")

# The driver needs Python and NumPy, which the target machine may lack.
python=$(basename "$(realpath /usr/bin/python3)")
cp "/usr/bin/$python" "$bundle/python/bin/python3"
tar -C /usr/lib -ch --exclude={__pycache__,test,tests,'config-*','*.a',pydoc_data,lib2to3,distutils,ensurepip,f2py} \
  --exclude={'_test*','_ssl.*','_sqlite3.*','_curses*','_dbm.*','_codecs_*','nis.*','readline.*',sitecustomize.py} \
  "$python" python3/dist-packages/numpy | tar -C "$bundle/python/lib" -x

# Every shared library that is needed, except those of glibc and the C++ runtime.
export LD_LIBRARY_PATH=/usr/lib/$(uname -m)-linux-gnu
mapfile -t libraries < <(find "$bundle"/{native,python} -type f \( -name '*.so' -o -executable \) -exec ldd {} + 2>/dev/null |
  awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u)
cp -L "${libraries[@]}" "$bundle/lib"
for file in "${libraries[@]}" /usr/bin/python3 /usr/lib/python3/dist-packages/numpy/version.py; do
  path=$(realpath "$file")
  package=$(dpkg-query --search "*${path#/usr}" | cut -d: -f1 | head -n 1)
  cp -L "/usr/share/doc/$package/copyright" "$bundle/licenses/$package"
done

# The dictionary spans the six binaries, which share most of their code.
tar -C "$build" --sort=name -c $name | xz --lzma2=preset=3,dict=64MiB >"$bundle.tar.xz"
du -h "$bundle.tar.xz"
