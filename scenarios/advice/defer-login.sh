#!/bin/sh
# Runs your login script in the background, so that OpenVPN moves packets while the script works.
#
#   auth-user-pass-verify "/etc/openvpn/defer-login.sh /etc/openvpn/check.sh" via-file
#   client-connect "/etc/openvpn/defer-login.sh /etc/openvpn/connect.sh"
#
# Your script stays as it is, and its exit status still decides. Where OpenVPN offers no way to
# answer later, it runs in the foreground as before. Several copies of it may now run at once.
# shellcheck disable=SC2154 # OpenVPN sets the names of the answer files.
[ $# -gt 0 ] || exit 1
# OpenVPN finds a command without a slash in its own folder, where a shell would search PATH.
case $1 in */*) ;; *) own=./$1 && shift && set -- "$own" "$@" ;; esac
for last; do :; done

# This writes in place, since OpenVPN may read at any moment and takes an empty file for a yes.
answer() { [ -f "$2" ] && printf %s "$1" 1<>"$2"; }

# Runs a command with $copy in place of its last argument.
with_copy() {
    left=$#
    for word; do
        shift
        left=$((left - 1))
        if [ $left -gt 0 ]; then set -- "$@" "$word"; else set -- "$@" "$copy"; fi
    done
    "$@"
}

check_password() {
    if [ -n "$copy" ]; then with_copy "$@"; else "$@"; fi
    status=$?
    [ -z "$copy" ] || rm -f "$copy"
    case $status in
    0) answer 1 "$auth_control_file" ;;
    2) ;; # The script defers by itself, and will write the answer.
    *) answer 0 "$auth_control_file" ;;
    esac
}

# Your script gets an answer file of its own, in case it defers by itself.
accepts_client() {
    client_connect_deferred_file=$copy "$@" || return 1
    [ -s "$copy" ] || return 0
    seconds=0
    while [ $((seconds += 1)) -le 600 ] && [ -f "$client_connect_deferred_file" ]; do
        case $(cat "$copy") in
        1*) return 0 ;;
        2* | '') sleep 1 ;;
        *) return 1 ;;
        esac
    done
    return 1
}

check_client() {
    if accepts_client "$@"; then
        answer 1 "$client_connect_deferred_file"
    else
        # OpenVPN admits the client if it finds anything but 2 at its first look, even a 0. A quick
        # refusal can come before that look, so the client is disabled in its settings first.
        [ -f "$last" ] && echo disable >"$last" && answer 0 "$client_connect_deferred_file"
    fi
    rm -f "$copy"
}

copy=
# Before 2.6 there is no auth_pending_file, and any auth_control_file is that of a plug-in.
if [ "${script_type-}" = user-pass-verify ] && [ -f "${auth_pending_file-}" ]; then
    case ${last##*/} in
    *_up_*.tmp)
        # OpenVPN deletes the file with the name and the password as soon as this script returns.
        copy=$(mktemp "$last.XXXXXX") || exec "$@"
        cat "$last" >"$copy" || { rm -f "$copy" && exec "$@"; } || exit 1
        ;;
    *) [ -n "${password+set}" ] || exec "$@" ;;
    esac
    check_password "$@" &
    exit 2
elif [ "${script_type-}" = client-connect ] && [ -f "${client_connect_deferred_file-}" ]; then
    copy=$(mktemp "$client_connect_deferred_file.XXXXXX") || exec "$@"
    answer 2 "$client_connect_deferred_file" || { rm -f "$copy" && exit 1; } || exit 1
    check_client "$@" &
    exit 0
fi
exec "$@"
