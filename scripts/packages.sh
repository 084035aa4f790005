# shellcheck shell=bash
# Installs the Debian or Ubuntu packages that are missing. Sourced by ./run.

say() {
    printf 'run: %s\n' "$*" >&2
}

die() {
    say "error: $*"
    exit 1
}

has_program() {
    command -v "$1" >/dev/null
}

# The CUDA toolkit is used where it is found, and never installed.
has_nvcc() {
    has_program nvcc || [[ -x /usr/local/cuda/bin/nvcc ]]
}

is_installed() {
    case $1 in
    # Any etcd will do, and so will any of libcurl's flavours, which exclude each other.
    etcd-server) has_program etcd && return ;;
    libcurl4-openssl-dev) has_program curl-config && return ;;
    esac
    dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# Runs a command that installs something, once no other ./run of this checkout is doing so.
in_turn() {
    mkdir -p build
    {
        flock 9 || say "cannot lock build/install.lock, so run only one ./run at a time"
        # A service that a package starts must not inherit the lock.
        "$@" 9>&-
    } 9>build/install.lock
}

install_packages() {
    in_turn install_missing "$@"
}

install_missing() {
    if ! has_program dpkg-query; then
        say "this is not Debian or Ubuntu, so install the equivalents of these yourself: $*"
        return
    fi
    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    has_program apt-get || die "there is no apt-get to install these packages: ${missing[*]}"
    ((EUID == 0)) || has_program sudo ||
        die "packages are missing and there is no sudo; as root, run:" \
            "apt-get install --no-install-recommends ${missing[*]}"
    say "installing ${missing[*]}"
    update_package_lists
    apt_get install --no-install-recommends "${missing[@]}" || die "could not install ${missing[*]}"
}

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes "$@")
    if ((EUID == 0)); then "${command[@]}"; else sudo "${command[@]}"; fi
}

update_package_lists() {
    # One broken third-party source fails the update, yet seldom the installation.
    apt_get update || say "apt-get update failed; trying with the package lists as they are"
}
