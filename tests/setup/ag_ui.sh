# Sourced by tests/run. Installs AG-UI's own client, and Debian's Node.js if there is none.

if ! command -v npm >/dev/null; then
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        echo "error: the tests need Node.js, with npm on the PATH" >&2
        exit 1
    fi
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends nodejs npm >&2
fi
clients=examples/support_desk/tests/clients
if ! [[ $clients/node_modules/.package-lock.json -nt $clients/package-lock.json ]]; then
    npm --prefix "$clients" ci --no-audit --no-fund >&2
fi
