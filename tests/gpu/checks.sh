# shellcheck shell=bash
# The checks of gpu-check, which sources this. Each runs in a subshell of its own, in an empty
# folder of its own, with its output going to a log. It passes by returning 0, and may leave a
# remark for the summary with `note`. Every program runs through `bounded`.

# Settings that differ from job.json, which is the job that is timed.
choose_sizes() {
    if is_double; then
        local small='"epochs": 2, "data.test_limit": 2, "batch": {"global": 3, "micro": 2}'
        REPEAT_JOB="{$small, \"data.train_limit\": 7}"
        TIMED_JOB="{$small, \"data.train_limit\": 6}"
        CHAOS_JOB='{"epochs": 1, "batch": {"global": 3, "micro": 1}, "data": {"train_limit": 240,
            "test_limit": 2, "train_transforms": [], "test_transforms": []}}'
        OVERLAP_JOB='{"epochs": 1, "batch": {"global": 2, "micro": 1}, "data": {"train_limit": 40,
            "test_limit": 2, "train_transforms": [], "test_transforms": []}}'
        WARM_UP_EPOCHS=1
        NETWORKS=(resnet18)
        NETWORK_JOB='{"epochs": 1, "data": {"train_limit": 4, "test_limit": 1}}'
    else
        REPEAT_JOB='{"epochs": 2, "data.test_limit": 1000, "batch": {"global": 256, "micro": 64}}'
        TIMED_JOB='{}'
        CHAOS_JOB='{"epochs": 1, "batch": {"global": 12, "micro": 4}}'
        OVERLAP_JOB='{"epochs": 1, "batch": {"global": 256, "micro": 64}}'
        WARM_UP_EPOCHS=5
        NETWORKS=(resnet50 densenet121 simple_dla)
        NETWORK_JOB='{"epochs": 1, "data": {"train_limit": 64, "test_limit": 8},
            "batch": {"global": 32, "micro": 16}}'
    fi
}

note() {
    echo "$*" | tee note
}

fail() {
    note "$@"
    exit 1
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
    local events
    export ELASTIC_BUCKET_BYTES=1048576 ELASTIC_JOIN_PAUSE_MS=0
    bounded elastic-chaos "$JOB" --device cuda --force-nccl --set "$OVERLAP_JOB" --work-dir work \
        --nodes 2:3 --start 2 --faults join --every-steps 3 --max-faults 1
    events=$(cat work/events/*.jsonl)
    [[ $events != *'"via": "tcp"'* ]] || fail "a group did not use NCCL"
    [[ $events == *'"event": "learning"'* ]] || fail "no worker caught up while another trained"
    note "a join with a catch-up, the weights of an undisturbed run"
}

# The program is told to stop early enough to say how far it got.
check_cycles() {
    local seconds=$((($(seconds_left) * 9) / 10))
    bounded "$TOP/tests/test_comm" nccl cycles 100 --seconds "$((seconds > 0 ? seconds : 1))"
}

# images_per_second EVENTS_FILE: after the warm-up, and without the gaps that hold an evaluation.
images_per_second() {
    local line now epoch last=0 last_epoch=0 steps=0 microseconds=0
    local step='"time": ([0-9]+)\.?([0-9]*), "event": "step".*"epoch": ([0-9]+)'
    [[ $TIMED_JOB$(<"$JOB") =~ \"global\":\ ([0-9]+) ]]
    local batch=${BASH_REMATCH[1]}
    while IFS= read -r line; do
        [[ $line =~ $step ]] || continue
        now=${BASH_REMATCH[2]}000000
        now=${BASH_REMATCH[1]}${now:0:6}
        epoch=${BASH_REMATCH[3]}
        if ((epoch > WARM_UP_EPOCHS && epoch == last_epoch)); then
            steps=$((steps + 1))
            microseconds=$((microseconds + now - last))
        fi
        last=$now last_epoch=$epoch
    done <"$1"
    ((microseconds > 0)) && echo $((steps * batch * 1000000 / microseconds))
}

check_throughput() {
    local precision
    for precision in fp32 tf32 bf16; do
        train "$precision" "$precision" "$TIMED_JOB"
        images_per_second "$precision/events/local.jsonl" >"$precision.rate" ||
            fail "the $precision run has no steps to time"
    done
}

# Not a check of ours: it only gives the figures to compare with.
check_pytorch() {
    local python
    python=$(command -v python3 || command -v python) || fail "there is no Python on PATH"
    LD_LIBRARY_PATH=$HOST_LIBRARY_PATH bounded "$python" "$TOP/tests/torch_peer.py" "$JOB" \
        --warm-up-epochs "$WARM_UP_EPOCHS"
}
