# Sourced by tests/run. Puts nats-server on the PATH, and unpacks the system's package if there is none.
# With AGENTBUS_NATS_SUITE set to a suite of Debian's, such as trixie, it is that suite's package.

nats=$target/nats${AGENTBUS_NATS_SUITE:+-$AGENTBUS_NATS_SUITE}
export PATH=${AGENTBUS_NATS_SUITE:+$nats/usr/sbin:}$PATH:/usr/sbin:$nats/usr/sbin
if ! command -v "${AGENTBUS_NATS_SUITE:+$nats/usr/sbin/}nats-server" >/dev/null; then
    if ! command -v apt-get >/dev/null; then
        echo "error: the tests need nats-server 2.9.10 or later on the PATH" >&2
        exit 1
    fi
    echo "==> unpacking nats-server in $nats" >&2
    # With package lists of its own, this needs no root.
    mkdir -p "$nats"/{lists,cache/archives}/partial "$nats/sources"
    apt=(apt-get -qq -o "Dir::State::Lists=$nats/lists" -o "Dir::Cache=$nats/cache")
    if [[ -n ${AGENTBUS_NATS_SUITE:-} ]]; then
        sed -e "s/^Suites:.*/Suites: $AGENTBUS_NATS_SUITE/" -e '/^$/q' \
            /etc/apt/sources.list.d/debian.sources >"$nats/sources/debian.sources"
        apt+=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$nats/sources")
    fi
    (cd "$nats" && "${apt[@]}" update && "${apt[@]}" download nats-server && dpkg -x nats-server_*.deb .)
    hash -r
fi
