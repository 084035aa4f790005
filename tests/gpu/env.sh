# shellcheck shell=bash
# Source this from bash to run the bundle's programs yourself. It puts them on PATH and the package
# on PYTHONPATH, and adds to LD_LIBRARY_PATH the folders that hold NVIDIA's libraries. The bundle's
# own libraries are found through each file's RUNPATH, so they hide nothing from other programs.

elastic_site_folders() {
    local prefix python
    for prefix in "${VIRTUAL_ENV:-}" "${CONDA_PREFIX:-}"; do
        [[ -z $prefix ]] || printf '%s\n' "$prefix"/lib/python3*/site-packages
    done
    for python in python3 python; do
        timeout 5 "$python" -c 'import sys; print("\n".join(sys.path))' </dev/null 2>/dev/null || :
    done
}

# Wheels come first: they were installed to go together, and they are what PyTorch uses.
elastic_nvidia_folders() {
    local site name wheels
    while IFS= read -r site; do
        [[ $site == /* ]] || continue
        printf '%s\n' "$site/nvidia/cu13/lib"
        for name in cudnn nccl; do
            # The builds for CUDA 12 have the same file names.
            wheels=("$site/nvidia_${name}_cu12-"*)
            [[ -e ${wheels[0]:-} ]] || printf '%s\n' "$site/nvidia/$name/lib"
        done
    done < <(elastic_site_folders)
    [[ -z ${CUDA_HOME:-} ]] || printf '%s\n' "$CUDA_HOME/lib64" "$CUDA_HOME/lib"
}

# elastic_search NAME FOLDER...: makes sure that one of the folders that hold it, if any does, is on
# LD_LIBRARY_PATH. What is there already comes first.
elastic_search() {
    local folder searched
    IFS=: read -ra searched <<<"${LD_LIBRARY_PATH:-}"
    for folder in "${searched[@]}"; do
        [[ ! -e $folder/$1 ]] || return 0
    done
    for folder in "${@:2}"; do
        [[ -e $folder/$1 ]] || continue
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
        return
    done
}

elastic_set_up() {
    local top folder name loaded nvidia=(libcudart.so.13 libcublas.so.13 libcudnn.so.9 libnccl.so.2)
    top=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
    [[ :$PATH: == *":$top/bin:"* ]] || export PATH=$top/bin:$PATH
    [[ :${PYTHONPATH:-}: == *":$top/python:"* ]] ||
        export PYTHONPATH=$top/python${PYTHONPATH:+:$PYTHONPATH}

    # Folder by folder, so that one which is added for one library hides no better copy of another.
    while IFS= read -r folder; do
        for name in "${nvidia[@]}"; do elastic_search "$name" "$folder"; done
    done < <(elastic_nvidia_folders)

    # The last resorts, for what the system lacks or has in too old a version.
    loaded=$(LC_ALL=C ldd "$top/bin/elastic-train" "$top"/lib/elastic-train/*.so 2>&1) || :
    for name in "${nvidia[@]}" "$top"/lib/fallback/*; do
        name=${name##*/}
        [[ $loaded == *"$name => not found"* || $loaded == *"$name: version"* ]] || continue
        elastic_search "$name" "$top/lib/fallback/$name" /usr/local/cuda{,-13*}/lib{64,}
    done
}

elastic_set_up
unset -f elastic_site_folders elastic_nvidia_folders elastic_search elastic_set_up
