#!/bin/sh
# install-packages.sh [--list] GROUP|+PACKAGE...
#
# Installs what is missing of the groups in packages.txt, with apt or dnf: no
# recommended packages, no upgrades, and no service enabled, started or
# restarted. --list only prints the missing packages. Exits 3 if it cannot
# install them.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

refuse() {
    echo "ovpnlab: $1" >&2
    exit 3
}

present() {
    case $1 in
    *,*) present "${1%%,*}" || present "${1#*,}" ;;
    /*) for file in $1; do [ -e "$file" ] && return; done; return 1 ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

add_missing() {
    case " $missing " in *" $1 "*) ;; *) missing="$missing $1" ;; esac
}

# Sets `missing`, and `unpackaged` for those that Fedora is known to lack.
find_missing() {
    missing='' unpackaged=''
    for wanted in "$@"; do
        case $wanted in +*) add_missing "${wanted#+}" ;; esac
        while read -r group package proof on_fedora; do
            if [ "$group" != "$wanted" ] || present "$proof"; then continue; fi
            case $manager:$on_fedora in
            dnf:-) add_missing "$package" && unpackaged="$unpackaged ${package%\?}" ;;
            dnf:?*) add_missing "$on_fedora" ;;
            *) add_missing "$package" ;;
            esac
        done <"$(dirname "$0")/packages.txt"
    done
}

# apt quotes the URL of a mirror or a proxy, which may hold a password or a token.
without_credentials() {
    sed -E 's#://[^[:space:]]*@#://#g; s#(://[^/?[:space:]]+)[/?][^[:space:]]+#\1/...#g'
}

apt_knows() {
    LC_ALL=C apt-cache policy "$1" | grep -q 'Candidate: [^(]'
}

# Package scripts start and enable services through these four commands, which
# they find on dpkg's PATH. Stand-ins there change nothing for the rest of the
# machine, as a policy-rc.d left behind by an interrupted run would.
write_stand_ins() {
    ln -s /bin/true "$1/invoke-rc.d"
    ln -s /bin/true "$1/deb-systemd-invoke"
    cat >"$1/update-rc.d" <<'END'
#!/bin/sh
# This leaves alone a service that has links already.
[ "${2:-}" != defaults ] || set -- "$1" defaults-disabled
PATH=${PATH#*:} exec update-rc.d "$@"
END
    cat >"$1/deb-systemd-helper" <<'END'
#!/bin/sh
# A new unit is recorded as one that its owner has disabled, so no upgrade enables it either.
PATH=${PATH#*:}
scope=--system
for word; do
    case $word in
    --user) scope=$word ;;
    enable) enabling=yes ;;
    esac
done
if [ -n "${enabling:-}" ] && ! deb-systemd-helper $scope debian-installed "$word"; then
    set -- $scope update-state "$word"
fi
exec deb-systemd-helper "$@"
END
    chmod 755 "$1/update-rc.d" "$1/deb-systemd-helper"
}

install_with_apt() {
    stand_ins=$(mktemp -d /var/lib/ovpnlab.XXXXXX) || return # /tmp may be mounted noexec
    trap 'rm -r "$stand_ins"' EXIT
    write_stand_ins "$stand_ins" || return
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    timeout 600 apt-get -qq update 2>&1 | without_credentials
    for package in $missing; do
        case $package in *\?) apt_knows "${package%\?}" || continue ;; esac
        set -- "$@" "${package%\?}"
    done
    timeout --foreground 3600 apt-get -qq install --no-install-recommends --no-upgrade --no-remove \
        -o DPkg::Path="$stand_ins:/usr/sbin:/usr/bin:/sbin:/bin" -o DPkg::Lock::Timeout=300 \
        -o Dpkg::Use-Pty=0 "$@" >"$stand_ins/log" 2>&1 && return
    tail -n 30 "$stand_ins/log" | without_credentials
    for package; do apt_knows "$package" || unpackaged="$unpackaged $package"; done
    [ -z "$unpackaged" ] || refuse "this system's archives have no package named:$unpackaged"
    return 1
}

# An RPM enables its units as systemd's presets say, and the first preset that fits wins.
install_with_dnf() {
    preset=/run/systemd/system-preset/00-ovpnlab-$$.preset
    trap 'rm -f "$preset"' EXIT
    mkdir -p "${preset%/*}" && echo 'disable *' >"$preset" || return
    # shellcheck disable=SC2086
    timeout --foreground 3600 dnf -q -y --setopt=install_weak_deps=False install $missing
}

# Fedora has an apt too, for making Debian's packages.
manager=
if [ -e /etc/debian_version ] && present apt-get; then
    manager=apt
elif present dnf; then
    manager=dnf
fi

list_only=
if [ "${1:-}" = --list ]; then list_only=yes; shift; fi
find_missing "$@"
[ -n "$missing" ] || exit 0
names=$(echo "$missing" | tr -d '?')
if [ -n "$list_only" ]; then echo "${names# }"; exit 0; fi

[ -n "$manager" ] || refuse "this system has neither Debian's apt nor dnf. Install its equivalents of these, with
the static C library, and try again:$names"
[ -z "$unpackaged" ] || refuse "this system's archives have no package named:$unpackaged"

set -f
if [ "$(id -u)" != 0 ]; then
    present sudo && sudo true || refuse "installing$names needs root, and sudo did not grant it. As root, run:
    sh '$(realpath "$0" | sed "s/'/'\\\\''/g")' $*"
    # Root has another PATH, on which other programs may be missing.
    # shellcheck disable=SC2046
    exec sudo sh "$0" $(echo "$missing" | sed 's/ / +/g')
fi

echo "ovpnlab: installing system packages:$names" >&2
trap 'exit 3' HUP INT TERM
export SYSTEMD_OFFLINE=1
"install_with_$manager" </dev/null >&2 ||
    refuse "$manager could not install:$names. Mend what it reports above, and try again."
