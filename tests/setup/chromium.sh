# Sourced by tests/run. Installs Debian's Chromium and its driver, for the console's tests, if there is no driver.

if ! command -v chromedriver >/dev/null; then
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        echo "error: the tests need Chromium, with chromedriver on the PATH" >&2
        exit 1
    fi
    echo "==> installing chromium" >&2
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium chromium-driver fonts-dejavu-core >&2
fi
