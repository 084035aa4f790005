# shellcheck shell=bash
# The commands of ./run that test. Sourced by it.

# tests/system/pytest.ini describes these marks. For CTest, the label "slow" does the same.
readonly QUICK_TESTS='not slow and not needs'
# Most system tests mainly wait, so there are more of them at a time than cores.
readonly QUICK_WORKERS=4 WORKERS=3

# run_pytest BUILD_FOLDER ARGUMENT...
run_pytest() {
    local in_ci=()
    [[ ${CI:-} != true ]] || in_ci=(-p tests.strict_skips --durations=20)
    # The distribution's Python, as that is where python3-pytest goes.
    ELASTIC_TEST_BIN=$PWD/$1/bin /usr/bin/python3 -m pytest "${in_ci[@]}" "${@:2}"
}

# run_ctest PRESET OPTION...
run_ctest() {
    ctest --preset "$1" --no-tests=error --parallel 3 "${@:2}"
}

# What the system tests with the mark "needs" use.
provide_test_tools() {
    install_packages "${TEST_PACKAGES[@]}"
    # Ubuntu has Chromium only as a snap. In CI, the tests fail without it.
    (install_packages "${BROWSER_PACKAGES[@]}") || say "the dashboard's tests will be skipped"
    provide_torch
    provide ELASTIC_TEST_TENSORBOARD tensorboard bin/python
    provide_promtool
}

# Whether those options of pytest pick tests by name or mark.
picks_tests() {
    local option
    for option in "$@"; do
        [[ $option != -[km]* ]] || return 0
    done
    return 1
}

run_test() {
    case ${1:-} in
    --all | --rest | --sanitize | --threads) "test_${1#--}" "${@:2}" ;;
    *) if picks_tests "$@"; then test_picked "$@"; else test_quick "$@"; fi ;;
    esac
}

test_quick() {
    install_packages "${QUICK_PACKAGES[@]}"
    compile release build
    run_ctest release --label-exclude slow
    run_pytest build tests/system --numprocesses=$QUICK_WORKERS -m "$QUICK_TESTS" "$@"
}

# A test that is asked for by name runs whether it is quick or not.
test_picked() {
    install_packages "${QUICK_PACKAGES[@]}"
    compile release build
    if run_pytest build tests/system -m needs "$@" --collect-only &>/dev/null; then
        provide_test_tools
    fi
    run_pytest build tests/system --numprocesses=$WORKERS "$@"
}

test_all() {
    if (($# == 0)); then
        stage ./run test
        stage ./run test --rest
    else
        provide_test_tools
        compile release build
        run_ctest release
        run_pytest build tests/system --numprocesses=$WORKERS "$@"
    fi
}

test_rest() {
    (($# == 0)) || refuse "test --rest takes no options"
    provide_test_tools
    compile release build
    start_aside builds 15 './run build --sanitize; ./run build --threads; ./run build --fuzz'
    stage run_ctest release --label-regex slow
    stage run_pytest build tests/system --numprocesses=$WORKERS -m "not ($QUICK_TESTS)"
    stage ./run test-deploy
    stage ./run test-pytorch
    stage finish_aside builds
    stage ./run test --sanitize
    stage ./run test --threads
    stage ./run fuzz
}

test_sanitize() {
    provide_test_tools
    compile sanitize build-sanitize
    # With ASan's usual 256 MiB of freed memory held back, page faults take as long as the tests.
    export ASAN_OPTIONS=quarantine_size_mb=16:${ASAN_OPTIONS:-}
    run_ctest sanitize
    run_pytest build-sanitize tests/system --numprocesses=$WORKERS \
        -m 'not slow and not slow_in_asan' "$@"
}

test_threads() {
    install_packages "${QUICK_PACKAGES[@]}"
    compile release build # for the results to compare with
    compile threads build-threads
    run_ctest threads
    run_pytest build-threads tests/system --numprocesses=$WORKERS -m 'threads and not needs' "$@"
}

run_test_deploy() {
    install_packages "${DEPLOY_PACKAGES[@]}"
    provide ELASTIC_TEST_KUBERNETES kubernetes bin
    compile release build
    run_pytest build tests/deploy --numprocesses=2 --dist loadfile "$@"
}

run_test_pytorch() {
    install_packages "${TEST_PACKAGES[@]}"
    install_tools torch-oldest torch-newest
    compile release build
    local tests=(
        tests/system/python/test_python.py::test_as_one_process
        tests/system/python/test_python.py::test_an_awkward_model_keeps_its_bits_through_faults_and_ctrl_c
    )
    say "testing with the oldest PyTorch"
    ELASTIC_TEST_TORCH=$PWD/build-torch-oldest/bin/python \
        run_pytest build "${tests[@]}" --numprocesses=2 "$@"
    say "testing with the newest PyTorch, and the newest Pillow"
    tests+=(
        tests/system/python/test_python.py::test_with_hugging_face
        tests/system/training/test_images.py::test_order_pixels_and_transforms_are_torchvisions
    )
    ELASTIC_TEST_TORCH=$PWD/build-torch-newest/bin/python \
        run_pytest build "${tests[@]}" --numprocesses=2 "$@"
}
