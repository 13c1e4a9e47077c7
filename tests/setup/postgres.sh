# Sourced by tests/run. Puts PostgreSQL's programs on the PATH, and installs Debian's package if there are none.
# It also makes a data folder. Each test copies that to a temporary folder, and starts a server of its own there.

find_postgres() {
    local newest
    newest=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort --version-sort | tail -n 1)
    export PATH=$PATH:$newest:/usr/sbin
    command -v initdb >/dev/null
}

if ! find_postgres; then
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        echo "error: the tests need PostgreSQL 13 or later, with initdb on the PATH" >&2
        exit 1
    fi
    echo "==> installing postgresql" >&2
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends postgresql >&2
    find_postgres
fi

export AGENTBUS_TEST_POSTGRES_DATA=$target/postgres-$(initdb --version | awk '{print $3}')
if [[ ! -d $AGENTBUS_TEST_POSTGRES_DATA ]]; then
    folder=$(mktemp -d)
    as_user=()
    # PostgreSQL does not run as root.
    if ((EUID == 0)); then
        chown 65534:65534 "$folder"
        as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    fi
    (cd "$folder" && "${as_user[@]}" initdb --no-sync -A trust -U postgres -E UTF8 --locale C data >/dev/null)
    mv "$folder/data" "$AGENTBUS_TEST_POSTGRES_DATA"
    rmdir "$folder"
fi
