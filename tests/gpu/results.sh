# shellcheck shell=bash
# shellcheck disable=SC2154 # the variables are gpu-check's
# What gpu-check prints and brings back. Sourced by it.
#
# A check speaks through its log. The last line "note: TEXT" is its remark, and each line
# "figure: VALUE UNIT NAME" is a measurement.

readonly LARGEST_FILE=1000000

report() {
    tee -a "$logs/summary.txt"
}

# In a check's folder. Logs and events stay, or their two ends; weights and etcd's files are large.
remove_bulk() (
    local file
    shopt -s globstar nullglob
    rm -rf -- **/*.safetensors **/checkpoints/ **/etcd/
    for file in ** "$PWD.log"; do
        [[ -f $file && ! -L $file ]] || continue
        (($(wc -c <"$file") > LARGEST_FILE)) || continue
        { head -c $((LARGEST_FILE / 4)) "$file" && printf '\n[cut]\n' &&
            tail -c $((LARGEST_FILE / 2)) "$file"; } >"$file.cut"
        mv "$file.cut" "$file"
    done
)

# read_result FOLDER: sets result, seconds, remark and figures.
read_result() {
    local line
    result='not run' seconds=0 remark='' figures=()
    [[ -s $logs/$1/result ]] || return 0
    read -r result seconds <"$logs/$1/result"
    while IFS= read -r line; do
        line=${line//[![:print:]]/?}
        case $line in
        'note: '*) remark=${line#note: } ;;
        'figure: '*) figures+=("${line#figure: }") ;;
        esac
    done <"$logs/$1.log"
    # A test double has no speed to show.
    [[ $on_double == false ]] || figures=()
    [[ -z $remark ]] || return 0
    if [[ $result == passed ]]; then remark=${PURPOSES[${1%.again}]}; else remark="see $1.log"; fi
}

print_result() {
    local figure value unit name text
    read_result "$1"
    printf -v text '  %-18s %-10s %4s s  %s\n' "$1" "$result" "$seconds" "$remark"
    for figure in "${figures[@]}"; do
        read -r value unit name <<<"$figure"
        printf -v figure '%14s %-9s %s\n' "$value" "$unit" "$name"
        text+=$figure
    done
    printf %s "$text"
}

# As ASCII, since a log may have any bytes.
json_text() {
    local text=${1//[![:print:]]/?}
    text=${text//\\/\\\\}
    printf '"%s"' "${text//\"/\\\"}"
}

json_of_check() {
    local figure value unit name separator=''
    read_result "$1.again"
    local again=$result
    read_result "$1"
    printf '{"name": "%s", "stage": "%s", "result": "%s", "seconds": %s, "note": %s' \
        "$1" "${stage_of[$1]}" "$result" "$seconds" "$(json_text "$remark")"
    [[ $again == 'not run' ]] || printf ', "again": "%s"' "$again"
    printf ', "figures": ['
    for figure in "${figures[@]}"; do
        read -r value unit name <<<"$figure"
        [[ $value =~ ^(0|[1-9][0-9]*)(\.[0-9]+)?$ ]] || value=null
        printf '%s\n    {"name": %s, "value": %s, "unit": %s}' "$separator" \
            "$(json_text "$name")" "$value" "$(json_text "$unit")"
        separator=,
    done
    printf ']}'
}

# Both files are replaced whole, so a run that is killed leaves what it had.
write_json() {
    local name separator=''
    {
        printf '{"verdict": "%s", "gpu": %s, "test_double": %s, "seconds": %s, "checks": [' \
            "$verdict" "$(json_text "$gpu")" "$on_double" "$SECONDS"
        for name in "${chosen[@]}"; do
            printf '%s\n  ' "$separator"
            json_of_check "$name"
            separator=,
        done
        printf '\n]}\n'
    } >"$out/.gpu-check.json"
    mv "$out/.gpu-check.json" "$out/gpu-check.json"
}

write_archive() {
    # Status 1 only says that the folder changed meanwhile, as it does if the archive is in it.
    tar --create --gzip --file "$out/.gpu-check.tar.gz" --exclude '*gpu-check.tar.gz' \
        --warning=no-file-changed --warning=no-file-ignored --directory "$logs" . || (($? == 1))
    mv "$out/.gpu-check.tar.gz" "$out/gpu-check.tar.gz"
}

# finish LAST_LINE
finish() {
    printf '\nThe logs are in %s\ngpu-check: %s\n' "$logs" "$1" | report
    write_json
    write_archive
    echo "Bring back gpu-check.json and gpu-check.tar.gz from $out"
}

# conclude_without_gpu STATUS: `gpu` has the reason.
conclude_without_gpu() {
    verdict=failed
    (($1 != EXIT_SKIPPED)) || verdict=skipped
    printf '  %-18s skipped\n' "${chosen[@]}" | report
    finish "$verdict: $gpu"
}

conclude() {
    local name bad=() skipped=() place="on $gpu" scope="all ${#PURPOSES[@]} checks"
    [[ $on_double == false ]] || place="on a test double, not a GPU"
    for name in "${chosen[@]}"; do
        read_result "$name"
        case $result in passed) ;; skipped) skipped+=("$name") ;; *) bad+=("$name") ;; esac
    done
    local passed=$((${#chosen[@]} - ${#skipped[@]}))
    ((passed == ${#PURPOSES[@]})) || scope="only $passed of ${#PURPOSES[@]} checks"
    ((${#skipped[@]} == 0)) || scope+=" (skipped: ${skipped[*]})"
    if ((${#bad[@]} > 0 || passed == 0)); then
        verdict=failed
        finish "failed $place: ${bad[*]:-every check was skipped}"
        return 1
    fi
    verdict=passed
    finish "passed $place: $scope, in $SECONDS s"
}
