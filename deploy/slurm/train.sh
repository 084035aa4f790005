#!/usr/bin/env bash
# Trains on every node of a Slurm allocation, and requeues itself until the job is finished:
#
#   ELASTIC_WORK_DIR=/shared/run sbatch --nodes=2-8 --gpus-per-node=4 train.sh job.json [OPTION...]
#
# The arguments are elastic-agent's. Give the work folder, which all nodes must share, and any etcd
# of your own as variables, since this script needs them too.
#
#SBATCH --job-name=elastic-train
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
# Slurm may signal up to 60 s earlier than asked, but not later. Keep this above --grace.
#SBATCH --signal=USR1@60
set -euo pipefail

say() {
    printf 'train.sh: %s\n' "$*" >&2
}

refuse() {
    say "$*"
    exit 2
}

# Debian gives a host's own name a loopback address, which is of no use to the other nodes.
own_address() {
    { getent ahostsv4 "$(hostname)" || true; hostname --all-ip-addresses; } |
        awk '!found && $1 ~ /^[0-9.]+$/ && $1 !~ /^127\./ { found = $1 } END { print found }'
}

# It runs beside this script and not as a job step, so Slurm's warning does not end it. Others use
# the cluster too, so it admits only those who can read this run's key.
start_etcd() {
    local address=${ELASTIC_SLURM_ADDRESS:-$(own_address)}
    local port=${ELASTIC_SLURM_PORT:-$((20000 + SLURM_JOB_ID % 5000 * 2))}
    [[ -n $address ]] || refuse "this node has no IPv4 address; set ELASTIC_SLURM_ADDRESS"
    hash etcd openssl || refuse "put etcd and openssl in PATH, or set ELASTIC_ETCD"
    local cert=$state/etcd.crt key=$state/etcd.key peer=https://127.0.0.1:$((port + 1))
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
        -subj /O=elastic-train -addext "subjectAltName=IP:$address" \
        -addext extendedKeyUsage=serverAuth,clientAuth -out "$cert" -keyout "$key" \
        2>"$state/etcd.log" || refuse "openssl failed: $(tail -1 "$state/etcd.log")"
    export ELASTIC_ETCD=https://$address:$port
    export ELASTIC_ETCD_CACERT=$cert ELASTIC_ETCD_CERT=$cert ELASTIC_ETCD_KEY=$key
    scratch=$(mktemp -d)
    # Upstream's builds of etcd 3.4 do not start on arm64 without this.
    ETCD_UNSUPPORTED_ARCH=arm64 etcd --data-dir "$scratch/etcd" \
        --auto-compaction-retention 1h --logger zap \
        --listen-client-urls "$ELASTIC_ETCD" --advertise-client-urls "$ELASTIC_ETCD" \
        --client-cert-auth --trusted-ca-file "$cert" --cert-file "$cert" --key-file "$key" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
        --initial-cluster "default=$peer" --peer-client-cert-auth --peer-trusted-ca-file "$cert" \
        --peer-cert-file "$cert" --peer-key-file "$key" >>"$state/etcd.log" 2>&1 &
    etcd_pid=$!
}

wait_for_etcd() {
    local deadline=$((SECONDS + 60))
    until grep -q 'serving client traffic' "$state/etcd.log"; do
        if ! kill -0 "$etcd_pid" 2>/dev/null || ((SECONDS > deadline)); then
            say "etcd did not start: $(tail -1 "$state/etcd.log")"
            exit 1
        fi
        sleep 0.1
    done
}

# shellcheck disable=SC2317 # the trap calls it
stop_etcd() {
    if [[ -n $etcd_pid ]] && kill -KILL "$etcd_pid" 2>/dev/null; then
        wait "$etcd_pid" 2>/dev/null || true
    fi
    if [[ -n $scratch ]]; then rm -rf "$scratch"; fi
}

# For elastic-ctl. The secrets stay in the files that these name.
write_variables() {
    local name
    for name in ELASTIC_{WORK_DIR,JOB_ID,ETCD,ETCD_{CACERT,CERT,KEY,USER,PASSWORD_FILE}}; do
        if [[ -n ${!name:-} ]]; then printf 'export %s=%q\n' "$name" "${!name}"; fi
    done >"$ELASTIC_WORK_DIR/slurm.env"
}

# run_node FOLDER ARGUMENT...: one task. srun reports only the highest exit code, which would let
# one killed node hide a finished job, so each task leaves its code in the folder.
# shellcheck disable=SC2317 # srun calls it
run_node() {
    local agent code interrupted=true
    elastic-agent "${@:2}" &
    agent=$!
    trap 'interrupted=true; kill -TERM "$agent" 2>/dev/null' USR1 TERM
    while $interrupted; do
        interrupted=false
        wait "$agent"
        code=$?
    done
    touch "$1/exit-$code"
    return "$code"
}

# A failed job outranks a finished one, and either outranks a node that left or was lost.
verdict() {
    local code
    for code in 3 0 75 2; do
        if [[ -e $state/exit-$code ]]; then echo "$code" && return; fi
    done
    echo 1
}

requeue() {
    local limit=${ELASTIC_SLURM_REQUEUES:-100}
    if ((${SLURM_RESTART_COUNT:-0} >= limit)); then
        say "not requeued, as that has happened $limit times; submit it again to go on"
    else
        say "the job is not finished; requeueing it"
        scontrol requeue "$SLURM_JOB_ID"
    fi
}

[[ -n ${SLURM_JOB_ID:-} ]] || refuse "submit this with sbatch"
[[ -n ${ELASTIC_WORK_DIR:-} ]] || refuse "set ELASTIC_WORK_DIR to a shared folder"
ELASTIC_WORK_DIR=$(realpath --canonicalize-missing "$ELASTIC_WORK_DIR")
export ELASTIC_WORK_DIR ELASTIC_JOB_ID=${ELASTIC_JOB_ID:-slurm-$SLURM_JOB_ID}
export ELASTIC_NODES=${ELASTIC_NODES:-1:$SLURM_JOB_NUM_NODES}
# As the agent would, make a new work folder for this user alone.
mkdir -p "$(dirname "$ELASTIC_WORK_DIR")"
(umask 077 && mkdir -p "$ELASTIC_WORK_DIR")
mkdir -p "$ELASTIC_WORK_DIR/slurm"
state=$(mktemp -d "$ELASTIC_WORK_DIR/slurm/$SLURM_JOB_ID.XXXXXX")

etcd_pid='' scratch='' cancelled=false
trap stop_etcd EXIT
# SIGTERM is scancel, or a preemption, after which Slurm requeues the job itself if it is to be.
trap 'cancelled=true' TERM
if [[ -z ${ELASTIC_ETCD:-} ]]; then
    start_etcd
    wait_for_etcd
fi
write_variables

srun --ntasks-per-node=1 --no-kill --kill-on-bad-exit=0 --wait=0 --label --export=ALL \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    bash -c "$(declare -f run_node); run_node \"\$@\"" run_node "$state" "$@" || true

code=$(verdict)
if ((code == 75)) && ! $cancelled; then requeue; fi
exit "$code"
