#!/usr/bin/env bash
# Injects many faults of every kind into a job, and checks its weights.
#
# Usage: bench/soak.sh [--python] FAULTS [option of elastic-chaos]...
#
# The job is the toy worker, for which the target `soak` must be built; the survivor's memory,
# descriptors and threads are checked too. With --python it is the language model, and PYTHON_EXEC
# names a Python with PyTorch. BUILD names the build folder, and WORK a new folder for the run.
set -euo pipefail

job=toy
if [[ ${1:-} == --python ]]; then
    job=python
    shift
fi
if [[ ! ${1:-} =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 [--python] FAULTS [option of elastic-chaos]..." >&2
    exit 2
fi
readonly FAULTS=$1
shift
root=$(realpath "$(dirname "$0")/..")
build=$(realpath "${BUILD:-$root/build}")
readonly WORK=${WORK:-runs/soak-$(date +%Y%m%d-%H%M%S)}
mkdir -p "$WORK"

# In both jobs an epoch is 50 steps. The longer a kind waits for a timeout, the rarer it is.
options=(--max-faults "$FAULTS" --every-steps 5 --etcd-members 3
    --work-dir "$WORK/work" --json "$WORK/result.json")

soak_toy() {
    local kinds=all,cut-etcd/100,etcd-restart-empty/25,etcd-kill-leader/15,etcd-pause/15
    kinds+=,freeze-all/15,cut-peers/12,cut-both/12,cut-one-way/12,cut-link/12,freeze-store/8
    kinds+=,block-output/8,hang-worker/8,freeze-node/8,straggler/4,disk-full/4,crash-save/2
    kinds+=,flap-node/2,wrong-newcomer/2
    # The toy hurries through whatever is left after the last fault. Its layers have narrow sums,
    # which leave early and now and then overflow.
    local keys='"every_steps": 12, "cross_check_every": 15, "layers": 2'
    echo "{\"epochs\": $((100 + FAULTS * 3 / 5)), $keys}" >"$WORK/job.json"
    "$build/tests/soak/elastic-chaos" "$WORK/job.json" --faults "$kinds" "${options[@]}" --survivor \
        --nodes 3:5 --heartbeat-timeout 0.7 --hang-timeout 1 --stall-timeout 60 "$@"
}

soak_python() {
    local kinds=all,cut-etcd/4,kill-all/2,damage-checkpoint/2,wrong-device/2
    PYTHONPATH=$root/python ELASTIC_LIBRARY=$build/lib/libelastic.so \
        "$build/bin/elastic-chaos" --faults "$kinds" "${options[@]}" --device cpu \
        --nodes 3:4 --heartbeat-timeout 2 --hang-timeout 5 "$@" \
        "$root/examples/pytorch/language_model.py" --width 32 --depth 1 --samples 300 \
        --global-batch 6 --micro-batch 1 --save-every 12 --epochs $((2 + FAULTS))
}

if [[ $job == python ]]; then soak_python "$@"; else soak_toy "$@"; fi

injected=$(grep -c '"victim"' "$WORK/result.json")
if ((injected < FAULTS)); then
    echo "FAIL: the job ended after $injected of $FAULTS faults" >&2
    exit 1
fi
