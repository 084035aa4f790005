# shellcheck shell=bash
# The checks of gpu-check, which sources this. Each runs in a subshell of its own, in an empty
# folder of its own, with its output going to a log. It passes by returning 0, and may leave a
# remark and figures, as results.sh describes. Every program runs through `bounded`.

# Settings that differ from job.json.
choose_sizes() {
    if is_double; then
        on_double=true
        local small='"data.test_limit": 2, "batch": {"global": 3, "micro": 2}'
        REPEAT_JOB="{$small, \"epochs\": 2, \"data.train_limit\": 7}"
        TIMED_JOB="{$small, \"epochs\": 1, \"data.train_limit\": 6}"
        CHAOS_JOB='{"epochs": 1, "batch": {"global": 3, "micro": 1}, "data": {"train_limit": 240,
            "test_limit": 2, "train_transforms": [], "test_transforms": []}}'
        OVERLAP_JOB='{"epochs": 1, "batch": {"global": 2, "micro": 1}, "data": {"train_limit": 40,
            "test_limit": 2, "train_transforms": [], "test_transforms": []}}'
        WARM_UP_STEPS=1 KERNEL_IMAGES=1 TORCH_DEVICE=cpu TRANSFORMERS=(tiny)
        NETWORKS=(resnet18)
        NETWORK_JOB='{"epochs": 1, "data": {"train_limit": 4, "test_limit": 1}}'
    else
        REPEAT_JOB='{"epochs": 2, "data.test_limit": 1000, "batch": {"global": 256, "micro": 64}}'
        local enlarge='[{"op": "resize", "size": 224},
            {"op": "normalize", "mean": [0.286], "std": [0.353]}]'
        # Data in memory gets one loader thread by default, which would be all that is timed.
        TIMED_JOB='{"model": {"name": "resnet50", "channels": 3, "classes": 1000}, "epochs": 1,
            "batch": {"global": 256, "micro": 256}, "data": {"train_limit": 6400, "test_limit": 2,
            "loader_threads": 8, "train_transforms": '$enlarge', "test_transforms": '$enlarge'}}'
        CHAOS_JOB='{"epochs": 1, "batch": {"global": 12, "micro": 4}}'
        OVERLAP_JOB='{"epochs": 1, "batch": {"global": 256, "micro": 64}}'
        WARM_UP_STEPS=5 KERNEL_IMAGES=256 TORCH_DEVICE=cuda TRANSFORMERS=(124M 1B)
        NETWORKS=(resnet50 densenet121 simple_dla)
        NETWORK_JOB='{"epochs": 1, "data": {"train_limit": 64, "test_limit": 8},
            "batch": {"global": 32, "micro": 16}}'
    fi
}

note() {
    echo "note: $*"
}

skip() {
    note "$@"
    exit "$EXIT_SKIPPED"
}

fail() {
    note "$@"
    exit 1
}

# Of the run in work/.
require_nccl() {
    local events
    events=$(cat work/events/*.jsonl)
    [[ $events == *'"via": "nccl"'* && $events != *'"via": "tcp"'* ]] ||
        fail "a group did not use NCCL"
}

# train WORK_FOLDER PRECISION SETTINGS
train() {
    bounded elastic-train "$JOB" --device cuda --work-dir "$1" --set "precision=$2" --set "$3"
}

check_operations() { bounded "$TOP/tests/test_backend_cuda"; }
check_sums() { bounded "$TOP/tests/test_device" cuda; }
check_nccl() { bounded "$TOP/tests/test_comm" nccl; }
check_staged() { bounded "$TOP/tests/test_comm" staged; }
check_mixed() { bounded "$TOP/tests/test_comm" mixed; }
check_repeat_fp32() { train_twice fp32; }
check_repeat_tf32() { train_twice tf32; }
check_repeat_bf16() { train_twice bf16; }

train_twice() {
    local run first second
    for run in first second; do
        train "$run" "$1" "$REPEAT_JOB"
        bounded elastic-ckpt export "$run" "$run.safetensors"
    done
    first=$(sha256sum <first.safetensors)
    second=$(sha256sum <second.safetensors)
    [[ $first == "$second" ]] || fail "the two runs ended with different weights"
    note "both exports have SHA-256 ${first:0:16}..."
}

# first_loss WORK_FOLDER: in units of 0.0001
first_loss() {
    [[ $(<"$1/events/local.jsonl") =~ \"loss\":\ ([0-9]+)\.([0-9]*) ]] || fail "$1 logged no loss"
    local fraction=${BASH_REMATCH[2]}0000
    echo $((10#${BASH_REMATCH[1]}${fraction:0:4}))
}

check_networks() {
    local name run ours theirs
    for name in "${NETWORKS[@]}"; do
        for run in cuda.1 cuda.2 cpu; do
            bounded elastic-train "$JOB" --device "${run%.*}" --work-dir "$run" --set "$NETWORK_JOB" \
                --set "model.name=$name" --set model.recompute=true --set optimizer.clip_norm=1
        done
        bounded elastic-ckpt diff cuda.1 cuda.2 || fail "$name: two runs gave different weights"
        ours=$(first_loss cuda.1)
        theirs=$(first_loss cpu)
        ((ours - theirs <= 20 && theirs - ours <= 20)) ||
            fail "$name: the first loss is ${ours}e-4, and ${theirs}e-4 on the CPU"
        rm -r cuda.1 cuda.2 cpu
    done
    note "${NETWORKS[*]}"
}

# A worker may take as long to start as the others take for the whole job. So the faults are such
# that nobody trains meanwhile: with this seed the first leaves two of three nodes to carry on, and
# each later one leaves fewer than the minimum, who wait for the replacement.
check_chaos() {
    local faults=3 landed line nccl=()
    bounded elastic-chaos "$JOB" --device cuda --force-nccl --set "$CHAOS_JOB" --work-dir work \
        --nodes 2:3 --start 3 --faults kill-worker,kill-node --seed 4 --every-steps 5 \
        --max-faults "$faults" --json result.json
    while IFS= read -r line; do
        [[ $line =~ \"communicator\".*\"generation\":\ ([0-9]+) ]] || continue
        [[ $line == *'"via": "nccl"'* ]] || fail "a group did not use NCCL: $line"
        nccl[BASH_REMATCH[1]]=1
    done < <(cat work/events/*.jsonl)
    landed=$(<result.json)
    landed=${landed//\"victim\"/$'\a'}
    landed=${landed//[!$'\a']/}
    ((${#landed} == faults)) || fail "the job ended after ${#landed} of $faults kills"
    ((${#nccl[@]} > faults)) || fail "only ${#nccl[@]} NCCL communicators for $faults kills"
    note "$faults kills, ${#nccl[@]} NCCL communicators, the weights of an undisturbed run"
}

# The job's gradients would fit one bucket of the usual size, and its state would arrive too fast
# for a catch-up.
check_overlap() {
    export ELASTIC_BUCKET_BYTES=1048576 ELASTIC_JOIN_PAUSE_MS=0
    bounded elastic-chaos "$JOB" --device cuda --force-nccl --set "$OVERLAP_JOB" --work-dir work \
        --nodes 2:3 --start 2 --faults join --every-steps 3 --max-faults 1
    require_nccl
    [[ $(cat work/events/*.jsonl) == *'"event": "learning"'* ]] ||
        fail "no worker caught up while another trained"
    note "a join with a catch-up, the weights of an undisturbed run"
}

# The program is told to stop early enough to say how far it got.
check_cycles() {
    local seconds=$((($(seconds_left) * 9) / 10))
    bounded "$TOP/tests/test_comm" nccl cycles 100 --seconds "$((seconds > 0 ? seconds : 1))"
}

# The machine.

check_host() {
    [[ $on_double == true ]] || ! command -v nvidia-smi || {
        bounded nvidia-smi --query >gpus.txt
        bounded nvidia-smi topo --matrix >topology.txt || : # some drivers lack it
    }
    head -n 30 /proc/cpuinfo /proc/meminfo /proc/version
    note "$(nproc) cores; $(pytorch_version)"
}

# The double does not run cuDNN's engines, but the real library plans for a described card.
check_cudnn() {
    if [[ $on_double == true ]]; then
        bounded "$TOP/tests/cudnn_engines" "$TOP/tests/h100.json" >engines.csv
    else
        bounded "$TOP/tests/cudnn_engines" --describe >card.json
        bounded "$TOP/tests/cudnn_engines" >engines.csv
    fi
    note "$(($(wc -l <engines.csv) - 1)) deterministic engines, in cudnn/engines.csv"
}

# Our own kernels and the memory around the libraries' calls. A few steps reach them all.
check_sanitizer() {
    local sanitizer=(compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 9)
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
    [[ $on_double == false ]] || skip "a test double has no kernels to watch"
    command -v compute-sanitizer || skip "compute-sanitizer is not installed"
    # Not into the log, where its times would pass for figures.
    if ! bounded "${sanitizer[@]}" "$TOP/tests/kernel_speeds" 1 >kernels.txt; then
        [[ $(<kernels.txt) != *'Device not supported'* ]] || skip "compute-sanitizer refuses this GPU"
        fail "see sanitizer/kernels.txt"
    fi
    bounded "${sanitizer[@]}" "$TOP/tests/test_device" cuda
    bounded "${sanitizer[@]}" elastic-train "$JOB" --device cuda --work-dir work --set "$NETWORK_JOB" \
        --set model.name=resnet18 --set precision=bf16
}

# The Python package. PyTorch cannot use the double, so there it computes on the CPU.

# Sets PYTHON_EXEC, which the agent reads too.
need_pytorch() {
    local version
    version=$(pytorch_version)
    [[ $version == PyTorch* ]] || skip "$version"
    [[ $on_double == true || $version != *'sees no GPU' ]] || skip "$version"
    PYTHON_EXEC=$(find_python)
    export PYTHON_EXEC
}

# run_script NAME ARGUMENT...
run_script() {
    need_pytorch
    bounded "$PYTHON_EXEC" "$TOP/tests/$1.py" "${@:2}"
}

# chaos_with_script OPTION... SCRIPT ARGUMENT...
chaos_with_script() {
    need_pytorch
    export ELASTIC_BUCKET_BYTES=1048576
    bounded elastic-chaos --device "$TORCH_DEVICE" --force-nccl --work-dir work --json result.json "$@"
    [[ $on_double == true ]] || require_nccl
}

check_side_stream() { run_script package side-stream; }
check_syncs() { run_script package syncs; }

check_ranks() {
    echo '[{"fault": "kill-node", "step": 5}, {"fault": "join", "step": 15}]' >scenario.json
    ELASTIC_JOIN_PAUSE_MS=0 chaos_with_script --nodes 2:3 --start 3 --scenario scenario.json \
        "$TOP/tests/package.py" plain
}

check_full_card() {
    [[ $on_double == false ]] || skip "it needs a GPU"
    chaos_with_script --nodes 1:2 --start 1 --faults join --every-steps 5 --max-faults 1 \
        "$TOP/tests/package.py" full-card
    [[ -e filled ]] || fail "the card was never filled"
}

# Speed.

check_kernels() {
    local program=$TOP/tests/kernel_speeds
    [[ $on_double == false ]] || program=$ELASTIC_MODULE_PATH/kernel_speeds
    bounded "$program" "$KERNEL_IMAGES"
}

# images_per_second EVENTS_FILE: over the steps after the warm-up, all of one epoch.
images_per_second() {
    local line now first=0 images=0
    local step='"time": ([0-9]+)\.?([0-9]*), "event": "step", "step": ([0-9]+).*"samples": ([0-9]+)'
    while IFS= read -r line; do
        [[ $line =~ $step ]] || continue
        now=${BASH_REMATCH[2]}000000
        now=${BASH_REMATCH[1]}${now:0:6}
        ((BASH_REMATCH[3] != WARM_UP_STEPS)) || first=$now
        ((BASH_REMATCH[3] <= WARM_UP_STEPS)) || images=$((images + BASH_REMATCH[4]))
    done <"$1"
    ((images > 0)) && echo $((images * 1000000 / (now - first)))
}

check_throughput() {
    local precision rate
    for precision in bf16 tf32 fp32; do
        train "$precision" "$precision" "$TIMED_JOB"
        rate=$(images_per_second "$precision/events/local.jsonl") ||
            fail "the $precision run has no steps to time"
        echo "figure: $rate images/s ResNet-50, elastic-train, $precision"
    done
}

check_eager() { run_script resnet_peer; }
check_compiled() { run_script resnet_peer --compile; }

check_transformers() {
    local size
    for size in "${TRANSFORMERS[@]}"; do run_script package_speed "$size"; done
}

# The ranks take turns on one GPU and talk over sockets, so a cluster's figure will differ.
check_recovery() {
    bounded elastic-chaos "$JOB" --device cuda --force-nccl --set "$CHAOS_JOB" --work-dir work \
        --nodes 2:4 --start 4 --faults kill-node --every-steps 10 --max-faults 2 --json result.json
    require_nccl
    [[ $(<result.json) =~ \"medians\"[^}]*\"pause_ms\":\ ([0-9]+) ]] || fail "no pause was measured"
    echo "figure: ${BASH_REMATCH[1]} ms from a kill to the next step, of 4 and of 3 ranks on one GPU"
}
