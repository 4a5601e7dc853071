"""Models how OpenVPN 3, the core of OpenVPN Connect and openvpn3-linux, treats directives.

It is a separate program from OpenVPN 2, and can only be the client of a server.
"""

from scenarios.released_directives import ARGUMENT_COUNTS

CIPHERS = ("AES-128-GCM", "AES-192-GCM", "AES-256-GCM", "CHACHA20-POLY1305")

# OpenVPN 3 ignores these directives. The set lists only those that affect the data path, or that
# decide whether OpenVPN 2 uses DCO.
IGNORED = frozenset(
    {
        *("allow-compression", "compat-mode", "data-ciphers", "data-ciphers-fallback"),
        *("disable-dco", "fast-io", "link-mtu", "mlock", "mtu-disc", "ncp-ciphers", "nice"),
        *("passtos", "rcvbuf", "reneg-bytes", "reneg-pkts", "replay-window", "shaper", "sndbuf"),
        *("socket-flags", "tcp-nodelay", "tun-mtu-extra", "txqueuelen", "udp-mtu"),
    }
)
# These directives are OpenVPN 3's own. No OpenVPN 2 client starts with one of them.
OWN = frozenset(
    {
        *("allow-name-constraints", "block-ipv4", "client-cert-not-required", "mssfix-ctrl"),
        *("relay-extra-ca", "relay-mode", "remote-cache-lifetime", "sni"),
    }
)
_REFUSED = frozenset(
    {
        *("askpass", "bcast-buffers", "capath", "cd", "chroot", "client-nat", "compat-names"),
        *("cryptoapicert", "daemon", "errors-to-stderr", "fragment", "lladdr", "log", "log-append"),
        *("ncp-disable", "no-iv", "no-name-remapping", "no-replay", "ping-timer-rem", "secret"),
        *("single-session", "socks-proxy", "status", "status-version", "syslog", "tls-server"),
        *("verify-hash", "win-sys", "writepid", "x509-username-field"),
        *(name for name in ARGUMENT_COUNTS if name.startswith("management")),
    }
)
# OpenVPN 3 does not know these, so it refuses them unless they are marked as optional.
_UNKNOWN = frozenset({"comp-noadapt", "proto-force", "tcp-queue-limit", "windows-driver"})


def why_refused(name: str) -> str | None:
    return f"OpenVPN 3 refuses {name}" if name in _REFUSED else None


def why_unknown(name: str) -> str | None:
    return f"OpenVPN 3 does not know {name}" if name in _UNKNOWN else None
