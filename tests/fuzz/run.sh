#!/bin/bash
# Usage: tests/fuzz/run.sh [SECONDS [SEED] | --build-only]
#
# Builds the fuzz targets with clang, ASan and UBSan in build-fuzz/, and runs each from its corpus.
# The number of runs is fixed by SECONDS (default 15); on two cores they take a little longer.
# An input that fails is left in build-fuzz/found/; once it is mended, add it to the corpus.
set -euo pipefail
cd "$(dirname "$0")/../.."
only_build=false
if [[ $* == --build-only ]]; then only_build=true && shift; fi
seconds=${1:-15}
seed=${2:-1}
build="build-fuzz"
if ! [[ $seconds =~ ^[1-9][0-9]*$ && $seed =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 [SECONDS [SEED]], both whole numbers above 0" >&2
    exit 2
fi

# Each target, and its runs for one of those seconds. The slowest go first, to keep both cores busy.
targets=(pickle 500 etcd 500 to_agent 500 safetensors 500 torch 300 folder 150 tree 200 handshake 100
    events 100 image 300 cifar 100 manifest 500 to_worker 200 layout 2000 generation 2000
    python_state 500 labels 200 devkit 100)

fuzz() {
    local name=$1 runs=$(($2 * seconds))
    local grown=$build/corpus/$name log=$build/$name.log
    rm -rf "$grown"
    mkdir -p "$grown" "$build/found"
    if "$build/tests/fuzz_$name" -seed="$seed" -runs="$runs" -max_len=16384 -timeout=60 \
        -close_fd_mask=2 -artifact_prefix="$build/found/$name-" \
        "$grown" "tests/fuzz/corpus/$name" >"$log" 2>&1; then
        echo "$name: $(grep DONE "$log")"
    else
        tail -n 60 "$log"
        echo "$name: FAILED; the whole log is $log"
        return 1
    fi
}

# Nothing that is built here uses OpenMP, so clang need not have one of its own.
cmake -G Ninja -B "$build" --log-level=WARNING -DCMAKE_C_COMPILER=clang -DELASTIC_CUDA=OFF \
    -DELASTIC_SANITIZE=address,undefined,fuzzer-no-link \
    -DOpenMP_C_FLAGS=-fopenmp -DOpenMP_C_LIB_NAMES=gomp -DOpenMP_gomp_LIBRARY=gomp >/dev/null
cmake --build "$build" --target fuzzers -- --quiet
if $only_build; then exit; fi

export -f fuzz
export build seconds seed
printf '%s\n' "${targets[@]}" | xargs -n 2 -P "$(nproc)" bash -c 'fuzz "$@"' fuzz
