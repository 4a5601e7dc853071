#!/bin/sh
# install-packages.sh [--list|--dnf] GROUP|+PACKAGE...
#
# Installs what is missing of the groups in packages.txt, with no recommended
# packages, no upgrades, and no service started or restarted. --list only prints
# the missing packages, and --dnf lets root use dnf where there is no apt.
# Exits 3 if it cannot install them.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

present() {
    case $1 in
    /*) for file in $1; do [ -e "$file" ] && return; done; return 1 ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

refuse() {
    echo "ovpnlab: $1" >&2
    exit 3
}

list_only=
dnf=
case ${1:-} in
--list) list_only=yes; shift ;;
--dnf) dnf=yes; shift ;;
esac

missing=
for wanted in "$@"; do
    case $wanted in +*) missing="$missing ${wanted#+}" ;; esac
    while read -r group package proof; do
        [ "$group" = "$wanted" ] || continue
        case " $missing " in *" $package "*) continue ;; esac
        present "$proof" || missing="$missing $package"
    done <"$(dirname "$0")/packages.txt"
done
[ -n "$missing" ] || exit 0
if [ -n "$list_only" ]; then echo "${missing# }"; exit 0; fi

if [ -n "$dnf" ] && ! present apt-get && present dnf; then
    missing=$(echo "$missing" | sed 's/iproute2/iproute iproute-tc/')
    echo "ovpnlab: installing system packages:$missing" >&2
    # shellcheck disable=SC2086
    exec timeout 3600 dnf -qy --setopt=install_weak_deps=False install $missing >&2
fi

command -v apt-get >/dev/null ||
    refuse "this is not Debian or Ubuntu. Install your distribution's equivalents of these, with
the static libraries of any -dev package, and try again:$missing"

echo "ovpnlab: installing system packages:$missing" >&2
raise=
if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || refuse "there is no sudo. As root, run: apt-get install$missing"
    raise=sudo
fi

# Package scripts start services through these two commands, which they find on
# dpkg's PATH. Stand-ins there change nothing for the rest of the machine, as a
# policy-rc.d left behind by an interrupted run would.
# shellcheck disable=SC2016,SC2086
$raise sh -ec '
    quiet=$(mktemp -d)
    trap "rm -r \"$quiet\"" EXIT
    ln -s /bin/true "$quiet/invoke-rc.d"
    ln -s /bin/true "$quiet/deb-systemd-invoke"
    export DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 NEEDRESTART_SUSPEND=1
    timeout 600 apt-get -qq update || true
    timeout --foreground 3600 apt-get -qq install --no-install-recommends --no-upgrade --no-remove \
        -o DPkg::Path="$quiet:/usr/sbin:/usr/bin:/sbin:/bin" -o DPkg::Lock::Timeout=300 \
        -o Dpkg::Use-Pty=0 "$@" >"$quiet/log" || { tail -n 20 "$quiet/log" >&2; exit 1; }
' sh $missing </dev/null >&2 ||
    refuse "apt could not install:$missing. Mend what it reports above, and try again."
