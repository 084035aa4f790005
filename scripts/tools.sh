# shellcheck shell=bash
# Installs the pinned tools that scripts/tools.py lists. Sourced by ./run, after packages.sh.

readonly INSTALLER=build-installer INSTALLER_LOCK=scripts/locks/installer.txt

run_installer() {
    if ! cmp --silent "$INSTALLER_LOCK" "$INSTALLER/.installed"; then
        say "installing $INSTALLER_LOCK into $INSTALLER/"
        /usr/bin/python3 -m venv --clear "$INSTALLER" &&
            "$INSTALLER/bin/pip" install --quiet --disable-pip-version-check --no-deps \
                --require-hashes --requirement "$INSTALLER_LOCK" &&
            cp "$INSTALLER_LOCK" "$INSTALLER/.installed" || return
    fi
    "$INSTALLER/bin/python" -I scripts/tools.py "$@"
}

# install_tools NAME...: each into build-NAME
install_tools() {
    in_turn run_installer install "$@" || die "could not install $*"
}

# provide VARIABLE NAME PATH: sets the variable to that path in those tools, unless the user has set
# it. With "none", the tests that need them are skipped.
provide() {
    [[ -z ${!1:-} ]] || return 0
    in_turn run_installer install "$2" || die "could not install $2; $1=none does without"
    export "$1=$PWD/build-$2/$3"
}

provide_torch() {
    provide ELASTIC_TEST_TORCH torch bin/python
}

# Only unpacked, as installing Debian's package would start a server. conda-forge's lacks promtool.
unpack_promtool() (
    [[ ! -e build-promtool/.installed ]] || return 0
    say "unpacking promtool into build-promtool/"
    update_package_lists
    rm -rf build-promtool && mkdir build-promtool && cd build-promtool &&
        apt-get --quiet download prometheus &&
        dpkg-deb --fsys-tarfile prometheus_*.deb |
        tar --extract --strip-components=3 ./usr/bin/promtool &&
        rm prometheus_*.deb && touch .installed
)

provide_promtool() {
    [[ ${ELASTIC_TEST_PROMTOOL:-} != none ]] || return 0
    in_turn unpack_promtool || die "could not get promtool; ELASTIC_TEST_PROMTOOL=none does without"
    PATH=$PWD/build-promtool:$PATH
}
