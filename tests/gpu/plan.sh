# shellcheck shell=bash
# Which checks gpu-check has, and in what order. Sourced by it.

# "STAGE SECONDS CHECK...", in order of value. The checks of one line run side by side, for at most
# that long. What uses NCCL, is timed or watches the GPU's memory runs alone: ranks that share a GPU
# take turns on it, and so does every other process.
readonly WAVES=(
    'machine 50 host'
    'machine 100 cudnn'
    'arithmetic 150 operations sums repeat-fp32 repeat-tf32 repeat-bf16 networks'
    'arithmetic 120 sanitizer'
    'python 60 side-stream syncs'
    'python 150 ranks'
    'python 120 full-card'
    'speed 20 kernels'
    'speed 60 throughput'
    'speed 70 eager'
    'speed 120 transformers'
    'speed 90 recovery'
    'faults 90 chaos'
    'faults 90 overlap'
    'faults 60 staged mixed'
    'faults 180 nccl'
    'leaks 150 cycles'
    'compile 240 compiled'
)
declare -rA PURPOSES=(
    [host]="the GPUs, their links, the processor and PyTorch"
    [cudnn]="cuDNN's description of the card, and its engines' times for ResNet-50"
    [operations]="each operation against the reference on the CPU"
    [sums]="the fixed-point sums against those on the CPU"
    [repeat-fp32]="two training runs end with the same bytes"
    [repeat-tf32]="the same with TF32"
    [repeat-bf16]="the same with bf16"
    [networks]="the larger networks repeat too, and start with the CPU's loss"
    [sanitizer]="compute-sanitizer finds no bad access in the sums or in training"
    [side-stream]="a loop on another stream gives the same bits"
    [syncs]="the package never waits for the GPU between micro-batches"
    [ranks]="2 and 3 ranks, through a kill and a join, give one rank's bits"
    [full-card]="a join over NCCL while PyTorch's cache fills the card"
    [kernels]="each of our kernels, in GB/s"
    [throughput]="ResNet-50 at 224, at fp32, TF32 and bf16"
    [eager]="the same in PyTorch, with AMP and channels last"
    [transformers]="the package beside a plain loop, at 124M and 1B parameters"
    [recovery]="the time from a kill to the next step"
    [chaos]="elastic-chaos over NCCL"
    [overlap]="buckets beside the backward pass, and a worker that catches up"
    [staged]="2 and 3 ranks over the TCP fallback, with kills during set-up and collectives"
    [mixed]="the same with ranks on the CPU among them"
    [nccl]="the same over NCCL"
    [cycles]="100 cycles of build and abort leak nothing"
    [compiled]="ResNet-50 in PyTorch, with torch.compile"
)

list_plan() {
    local wave name last=''
    for wave in "${WAVES[@]}"; do
        read -ra wave <<<"$wave"
        [[ ${wave[0]} == "$last" ]] || printf '\n%s\n' "${wave[0]}"
        last=${wave[0]}
        for name in "${wave[@]:2}"; do printf '  %-13s %s\n' "$name" "${PURPOSES[$name]}"; done
    done
}

is_in_plan() {
    [[ $1 =~ ^[a-z][a-z0-9-]*$ && " ${WAVES[*]} " == *" $1 "* ]]
}

# choose_checks [STAGE | CHECK]...: sets chosen, stage_of and planned_seconds.
choose_checks() {
    local wave name before
    declare -gA stage_of=()
    chosen=() planned_seconds=0
    for wave in "${WAVES[@]}"; do
        read -ra wave <<<"$wave"
        before=${#chosen[@]}
        for name in "${wave[@]:2}"; do
            [[ $# == 0 || " $* " == *" $name "* || " $* " == *" ${wave[0]} "* ]] || continue
            chosen+=("$name")
            stage_of[$name]=${wave[0]}
        done
        ((${#chosen[@]} == before)) || planned_seconds=$((planned_seconds + wave[1]))
    done
}

is_chosen() {
    [[ -n ${stage_of[$1]:-} ]]
}
