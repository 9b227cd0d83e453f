#!/bin/sh
# Copy Debian's Python to the prefix $1, with every library that it needs except glibc.
#
# glibc stays the base image's, so that the driver's libraries, which the container runtime
# injects, are found and loaded exactly as they are for NVIDIA's programs.
set -eu
prefix=$1
python=$(py3versions --default)
stdlib=$prefix/lib/$python

mkdir -p "$prefix/bin" "$prefix/lib" "$prefix/share/licenses"
cp "/usr/bin/$python" "$prefix/bin/python3"
cp -RL "/usr/lib/$python" "$stdlib"
(
    cd "$stdlib"
    rm -rf EXTERNALLY-MANAGED sitecustomize.py config-* distutils lib2to3 pydoc_data test
    cd lib-dynload
    rm -f _curses* _dbm* _sqlite3* _test* _xx* nis.* readline.* xx*
)

cp "/usr/share/doc/$python/copyright" "$prefix/share/licenses/$python"
ldd "$prefix/bin/python3" "$stdlib"/lib-dynload/*.so | awk '$2 == "=>" { print $3 }' | sort -u |
    while read -r library; do
        package=$(dpkg-query --search "*/${library##*/}" | cut -d: -f1)
        if [ "$package" != libc6 ]; then
            cp "$library" "$prefix/lib/"
            cp "/usr/share/doc/$package/copyright" "$prefix/share/licenses/$package"
        fi
    done
# RPATH, unlike RUNPATH, covers extension modules too; unlike LD_LIBRARY_PATH, no child inherits it.
patchelf --force-rpath --set-rpath "$prefix/lib" "$prefix/bin/python3"
