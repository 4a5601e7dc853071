#!/bin/sh
# tools.sh [guests]
#
# Installs what only the tests need, so that none has to skip. Without root it does what it can.
set -eu
cd "$(dirname "$0")/.."
sh lab/setup/install-packages.sh test probe ssh || echo "Some tests will be skipped." >&2
# Not every distribution has these.
sh lab/setup/install-packages.sh boringssl || true
sh lab/setup/install-packages.sh wireguard || true

# Two workers would get in each other's way if each installed what it lacks.
if [ "${1:-}" = guests ]; then
    sh lab/setup/install-packages.sh debian image cross schemas qemu-x86_64 qemu-aarch64 qemu-armv7
    sh lab/setup/install-packages.sh vagrant || true
fi

# Ubuntu's Chromium is a snap, which would start a service.
if grep -qs '^ID=debian' /etc/os-release; then sh lab/setup/install-packages.sh browser || true; fi
sh lab/setup/install-packages.sh debian openvpn-source autotools mbedtls wolfssl || true

# The tests open an exported profile in speedscope itself.
if [ ! -d .venv/tools/speedscope ] && command -v npm >/dev/null; then
    mkdir -p .venv/tools
    (cd .venv/tools && timeout 300 npm pack --silent speedscope@1.23.1 >/dev/null &&
        tar -xzf speedscope-*.tgz && rm speedscope-*.tgz && mv package speedscope) || true
fi

# Debian has no actionlint.
if ! command -v actionlint >/dev/null && [ ! -x .venv/conda/bin/actionlint ] &&
    command -v micromamba >/dev/null; then
    timeout 600 micromamba create -q -y -p "$PWD/.venv/conda" -c conda-forge actionlint >&2
fi
