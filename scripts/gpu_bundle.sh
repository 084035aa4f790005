#!/usr/bin/env bash
# gpu_bundle.sh BUILD_FOLDER ARCHIVE: packs a finished build for a GPU host that has no network and
# none of our packages. tests/gpu/README.md, which goes along, describes what is inside.
set -euo pipefail
export LC_ALL=C
unset LD_LIBRARY_PATH
SOURCE=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
readonly SOURCE
# shellcheck source=scripts/packages.sh
source "$SOURCE/scripts/packages.sh"

readonly LIMIT_BYTES=45000000
readonly DATA=/usr/share/datasets/fashion-mnist
readonly PROGRAMS=(elastic-train elastic-agent elastic-chaos elastic-ckpt)
readonly TESTS=(test_backend_cuda test_device test_comm kernel_speeds cudnn_engines)
readonly MODULES=(cuda-probe.so cuda-sums.so cuda-ops.so)
readonly GLIBC='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl))\.so'
readonly NVIDIA='^lib(cuda|cudart|cublas|cublasLt|cudnn.*|nccl)\.so'
# NVIDIA's libraries need these too, and a process holds only one of each. So they are kept off the
# search path, where they would hide the host's newer ones, until env.sh finds that it lacks them.
readonly HOST_FIRST='^lib(stdc\+\+|gcc_s|z)\.so'

# pack_elf FILE DESTINATION RUNPATH
pack_elf() {
    install -D "$1" "$top/$2"
    strip --strip-unneeded "$top/$2"
    patchelf --set-rpath "$3" "$top/$2"
}

# pack_copyright FILE: that of the package which installed it.
pack_copyright() {
    local file owner
    file=$(readlink -f "$1")
    # Where /lib is a link to /usr/lib, dpkg may know the file by either name.
    if owner=$(dpkg-query --search "$file" 2>/dev/null || dpkg-query --search "${file#/usr}") &&
        [[ -f /usr/share/doc/${owner%%:*}/copyright ]]; then
        install -D -m 644 "/usr/share/doc/${owner%%:*}/copyright" "$top/licenses/${owner%%:*}"
    else
        say "warning: found no copyright file to pack for $1"
    fi
}

# pack_libraries FILE...: all that they load, directly or not.
pack_libraries() {
    local listing name path
    listing=$(ldd "$@" | sed -n 's/^\t\([^ ]*\) => \(.*\)/\1 \2/p' | sed 's/ (0x.*//' | sort -u)
    while read -r name path; do
        [[ $name =~ $GLIBC || $name =~ $NVIDIA ]] && continue
        [[ -f $path ]] || die "cannot find $name, which the programs need"
        if [[ $name =~ $HOST_FIRST ]]; then
            install -D "$path" "$top/lib/fallback/$name/$name"
            strip --strip-unneeded "$top/lib/fallback/$name/$name"
        else
            pack_elf "$path" "lib/$name" "\$ORIGIN"
        fi
        [[ $name == libelastic.* ]] || pack_copyright "$path"
    done <<<"$listing"
}

pack_programs() {
    local name etcd
    for name in "${PROGRAMS[@]}"; do pack_elf "$build/bin/$name" "bin/$name" "\$ORIGIN/../lib"; done
    for name in "${TESTS[@]}"; do
        pack_elf "$build/tests/$name" "tests/$name" "\$ORIGIN/../lib"
    done
    for name in "${MODULES[@]}"; do
        pack_elf "$build/lib/elastic-train/$name" "lib/elastic-train/$name" "\$ORIGIN/.."
    done
    pack_libraries "${PROGRAMS[@]/#/$build/bin/}" "${TESTS[@]/#/$build/tests/}" \
        "${MODULES[@]/#/$build/lib/elastic-train/}"

    etcd=$(command -v etcd) || die "there is no etcd in PATH"
    install --strip "$etcd" "$top/bin/etcd"
    pack_copyright "$etcd"
}

pack_data() {
    local kind
    for kind in images-idx3 labels-idx1; do
        install -D -m 644 "$DATA/t10k-$kind-ubyte.gz" "$top/data/t10k-$kind-ubyte.gz"
        ln -s "t10k-$kind-ubyte.gz" "$top/data/train-$kind-ubyte.gz"
    done
    pack_copyright "$DATA/t10k-images-idx3-ubyte.gz"
}

pack_scripts() {
    local folder=$SOURCE/tests/gpu
    install "$folder/gpu-check" "$top"
    install -m 644 "$folder/env.sh" "$folder/README.md" "$folder/job.json" "$SOURCE/LICENSE" "$top"
    install -m 644 "$folder"/{checks,machine,plan,results}.sh "$folder"/*.py "$folder/h100.json" \
        "$top/tests"
}

pack_package() {
    install -D -m 644 -t "$top/python/elastic_train" "$SOURCE"/python/elastic_train/{*.py,py.typed}
    ln -s ../../lib/libelastic.so.0 "$top/python/elastic_train/libelastic.so"
}

(($# == 2)) || die "usage: gpu_bundle.sh BUILD_FOLDER ARCHIVE"
readonly build=$1 archive=$2
[[ -f $build/lib/elastic-train/cuda-ops.so ]] ||
    die "$build has no CUDA modules; building them takes the CUDA 13 toolkit, cuBLAS, cuDNN 9" \
        "and NCCL, but no GPU"
[[ -f $build/tests/test_comm ]] || die "$build has no test programs; building them takes cmocka"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
readonly scratch top=$scratch/elastic-train-gpu
rm -f "$archive"
pack_programs
pack_data
pack_scripts
pack_package
tar --create --gzip --file "$scratch/archive" --sort=name --owner=0 --group=0 --numeric-owner \
    --mode=go=rX --directory "$scratch" "${top##*/}"
bytes=$(stat --format=%s "$scratch/archive")
((bytes < LIMIT_BYTES)) || die "the bundle has $bytes bytes, but must have under $LIMIT_BYTES"
mv "$scratch/archive" "$archive"
say "packed $archive ($((bytes / 1000000)).$((bytes / 100000 % 10)) MB)"
say "on a GPU host: tar xf ${archive##*/} && ${top##*/}/gpu-check"
