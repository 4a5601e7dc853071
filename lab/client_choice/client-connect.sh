#!/bin/sh
# An OpenVPN client-connect hook that lets each client choose its cipher, from those you allow.
#
#   data-ciphers AES-256-GCM:CHACHA20-POLY1305
#   script-security 2
#   client-connect "/etc/openvpn/client-connect.sh AES-256-GCM:CHACHA20-POLY1305"
#
# It needs OpenVPN 2.5 or later. A server obeys only its last client-connect line, so if you have
# one, give its command to --chain: otherwise the clients that it refuses are let in. A client
# that offers none of the ciphers in data-ciphers is refused.
#
# The first argument is the allow-list: give the same list as to data-ciphers. After it:
#
#   --platform NAME=CIPHER  A client that reports this IV_PLAT (android, ios, win, mac, linux)
#                           gets this cipher, if it offers it. Repeatable.
#   --chain HOOK [ARG]...   Runs your existing hook first; put this last. Its refusal stands,
#                           and so does a data-ciphers line of its own. If it defers its answer,
#                           the server's own choice of cipher stays.
#
# OpenVPN adds the name of the file that takes the client's settings. If the client's list is
# missing, malformed, or shares nothing with yours, the server's own choice stays in force.
set -fu
export LC_ALL=C

upper() { printf %s "$1" | tr '[:lower:]' '[:upper:]'; }

listed() {
    case :$2: in *:"$1":*) return 0 ;; esac
    return 1
}

if [ $# -lt 2 ]; then
    echo "client-connect.sh: give the allowed ciphers as the first argument" >&2
    exit 0
fi
for settings; do :; done
allowed=$(upper "$1")
shift

preferred=
while [ $# -gt 1 ]; do
    case $1 in
    --platform)
        if [ "$(upper "${2%%=*}")" = "$(upper "${IV_PLAT-}")" ]; then
            preferred=$preferred:$(upper "${2#*=}")
        fi
        shift 2
        ;;
    --chain)
        shift
        # OpenVPN finds a command without a slash in its own folder, and does not search PATH.
        case $1 in */*) ;; *) own=./$1 && shift && set -- "$own" "$@" ;; esac
        "$@" || exit
        # A hook that defers its answer is left to it. OpenVPN would take an answer that is there at
        # its first look for a yes, even a 0, so this returns at once.
        if [ -s "${client_connect_deferred_file-}" ]; then
            read -r answer <"$client_connect_deferred_file"
            case $answer in 1*) ;; 2*) exit 0 ;; *) exit 1 ;; esac
        fi
        if grep -Eqs '^[[:space:]]*(--)?(data|ncp)-ciphers[[:space:]]' "$settings"; then exit 0; fi
        break
        ;;
    *)
        # Going on could skip a hook that refuses clients.
        echo "client-connect.sh: unknown argument: $1" >&2
        exit 1
        ;;
    esac
done

# The client wrote this, so nothing of it is used until it is known to be plain names.
case ${IV_CIPHERS-} in '' | *[!A-Za-z0-9:-]*) exit 0 ;; esac
offered=$(upper "$IV_CIPHERS")

IFS=:
for cipher in $preferred $offered; do
    if [ -n "$cipher" ] && listed "$cipher" "$offered" && listed "$cipher" "$allowed"; then
        if [ -s "$settings" ]; then echo >>"$settings"; fi
        echo "data-ciphers $cipher" >>"$settings"
        break
    fi
done
exit 0
