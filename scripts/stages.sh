# shellcheck shell=bash
# Runs the stages of a long check, some of them in the background. Sourced by ./run and .ci/run.

declare -A aside=()

# stage COMMAND...
stage() {
    local start=$SECONDS
    "$@"
    echo "run: $* took $((SECONDS - start)) s"
}

# start_aside NAME NICENESS SCRIPT: what does not depend on timing runs in the processor time that
# the tests leave over.
start_aside() {
    if [[ ! -v aside_logs ]]; then
        aside_logs=$(mktemp -d)
        trap end_asides EXIT
    fi
    set -m # gives it a process group, to be ended as one if something else fails
    nice -n "$2" bash -ec "$3" </dev/null >"$aside_logs/$1" 2>&1 &
    aside[$1]=$!
    set +m
}

# finish_aside NAME
finish_aside() {
    local status=0
    wait "${aside[$1]}" || status=$?
    unset "aside[$1]"
    cat "$aside_logs/$1"
    return "$status"
}

end_asides() {
    local group
    for group in "${aside[@]}"; do kill -- "-$group" 2>/dev/null || true; done
    rm -r "$aside_logs"
}
