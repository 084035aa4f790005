# shellcheck shell=bash
# shellcheck disable=SC2154 # the variables are gpu-check's
# What gpu-check finds on the host. Sourced by it.

# Prints "NAME FILE" for each library that the modules load and that the host may have to provide.
host_libraries() {
    local name arrow file
    ldd "$ELASTIC_MODULE_PATH"/cuda-{ops,sums}.so 2>&1 | while read -r name arrow file; do
        [[ $arrow == '=>' && $name =~ ^lib(cu|nccl|stdc) ]] || continue
        printf '  %-18s %s\n' "$name" "${file% (0x*}"
    done | sort -u
}

is_double() {
    [[ $(host_libraries) == *libcuda_double* ]]
}

# Needs none of NVIDIA's libraries but the driver's.
has_gpu_hardware() {
    compgen -G '/dev/nvidia[0-9]*' >/dev/null ||
        [[ $(bounded nvidia-smi --list-gpus 2>&1) == GPU* ]]
}

find_python() {
    command -v "${PYTHON_EXEC:-python3}" || command -v python
}

# Starts with "PyTorch" if there is one, and otherwise says why not. The import is slow, so the
# answer is kept.
pytorch_version() {
    [[ -s $logs/pytorch.txt ]] || {
        ask_pytorch >"$logs/pytorch.$BASHPID" || return
        mv "$logs/pytorch.$BASHPID" "$logs/pytorch.txt"
    }
    cat "$logs/pytorch.txt"
}

ask_pytorch() {
    local python said question='import torch
print("PyTorch", torch.__version__, "sees", "the" if torch.cuda.is_available() else "no", "GPU")'
    if ! python=$(find_python); then
        echo "there is no Python on PATH"
    elif said=$(bounded "$python" -c "$question"); then
        echo "$said"
    elif ((SECONDS < deadline)); then
        echo "$python cannot import PyTorch"
    else
        return "$EXIT_INCOMPLETE"
    fi
}

describe_machine() {
    local fields=index,name,driver_version,memory.used,memory.total
    if is_double; then
        echo "ELASTIC_MODULE_PATH selects a test double, not a GPU."
    elif command -v nvidia-smi >/dev/null; then
        bounded nvidia-smi --query-gpu="$fields" --format=csv 2>&1 || :
    elif [[ -r /proc/driver/nvidia/version ]]; then
        head -n 1 /proc/driver/nvidia/version
    fi
    echo "Libraries:"
    host_libraries
}

# Prints the name of the GPU, or else why there is none to use. It is then a failure if the host
# does have one, and otherwise gives EXIT_SKIPPED.
find_gpu() {
    local said status=0 check=(elastic-train "$JOB" --check)
    said=$(bounded "${check[@]}" --device cuda 2>&1) || status=$?
    if ((status == 0)); then
        said=$(bounded "${check[@]}" --device auto 2>&1) || :
        if [[ $said =~ GPU\ \((.*)\) ]]; then echo "${BASH_REMATCH[1]}"; else echo "a GPU"; fi
        return
    fi
    said=${said#*--device cuda: }
    case $said in
    *'no NVIDIA driver'* | *'sees no GPU'* | *'there is no GPU'*)
        echo "$said"
        return "$EXIT_SKIPPED"
        ;;
    *'cannot load '*)
        if ! is_double && ! has_gpu_hardware; then
            echo "this host has no NVIDIA GPU (and $said)"
            return "$EXIT_SKIPPED"
        fi
        said+="; README.md says where NVIDIA's libraries are looked for"
        ;;
    esac
    echo "${said:-elastic-train --check ended with status $status}"
    return 1
}
