# Sourced by the other scripts: goes to the project's root, and installs what building and running need.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

cache="${XDG_CACHE_HOME:-$HOME/.cache}/dagwind"
tools="$cache/tools"
# Outside the clone, so that a fresh clone builds on what the last one compiled.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target}"
PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has_postgres_server() {
    has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
        compgen -G '/usr/pgsql-*/bin/initdb' >/dev/null
}

has_libpq() {
    has pkg-config && pkg-config --exists libpq
}

# The Debian packages whose job nothing on this machine does yet.
missing_packages() {
    has cc || echo build-essential
    has curl || echo curl ca-certificates
    has_libpq || echo pkg-config libpq-dev
    has_postgres_server || echo postgresql
    python3 -c 'import ensurepip, venv' 2>/dev/null || echo python3 python3-venv
}

install_with_apt() {
    echo "Installing $*"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

install_prerequisites() {
    has cargo || fail "install Rust first (https://rustup.rs)"
    [ "$(uname)" = Linux ] || fail "dagwind runs on Linux; elsewhere, use the Dockerfile"
    local missing
    read -r -a missing <<<"$(missing_packages | xargs)"
    [ "${#missing[@]}" != 0 ] || return 0
    has apt-get || fail "install your system's equivalents of these Debian packages: ${missing[*]}"
    install_with_apt "${missing[@]}"
}

install_python_tools() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "the tools need python3 to be 3.11 or later"
    if ! cmp -s scripts/requirements.txt "$tools/requirements.txt" || ! "$tools/bin/python" -c ''; then
        python3 -m venv --clear "$tools"
        "$tools/bin/pip" install --quiet --disable-pip-version-check -r scripts/requirements.txt
        cp scripts/requirements.txt "$tools/"
    fi
}

install_node() {
    if ! has node || ! has npm; then
        if has brew; then
            brew install node
        elif has apt-get; then
            install_with_apt nodejs npm
        fi
    fi
    node -e 'process.exit(parseInt(process.versions.node) < 18 ? 1 : 0)' || fail "install Node.js 18 or later, with npm"
}

# Cargo goes by modification times, so it could take another clone's build of dagwind for this one's.
forget_other_clones() {
    local last="$CARGO_TARGET_DIR/dagwind-clone"
    if [ -f "$last" ] && [ "$(cat "$last")" != "$PWD" ]; then
        touch build.rs src/lib.rs src/main.rs tests/integration/main.rs
    fi
    mkdir -p "$CARGO_TARGET_DIR"
    echo "$PWD" >"$last"
}
