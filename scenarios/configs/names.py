"""Gives the reason why the lab leaves out each directive that is not part of the data path.

Only known names are ever shown to the user. Any other first word could be a stray password.

The data path's directives are those that affect how the tunnel's data packets are handled.
"""

from scenarios.configs.shapes import SHAPES
from scenarios.released_directives import ARGUMENT_COUNTS

# A text counts as an OpenVPN config only if it has at least one of these directives.
SIGNS_OF_A_CONFIG = {"client", "server", "server-bridge", "remote", "secret", "dev", "ifconfig"}

# The lab takes these directives into account, so they are not reported as left out.
_MODELLED = {
    *("bind", "bind-dev", "client", "client-to-client", "dev", "dev-node", "dev-type", "lport"),
    *("management-query-proxy", "max-clients", "mode", "opt-verify", "port", "pull"),
    *("pull-filter", "push", "push-remove", "push-reset", "rport", "server", "server-bridge"),
    *("server-ipv6", "tls-client", "tls-server", "verb", "windows-driver", *SHAPES),
}

_NAMES_BY_REASON = {
    "never opened": "askpass auth-gen-token-secret auth-token auth-token-user auth-user-pass ca "
    "capath cert crl-verify cryptoapicert dh extra-certs http-proxy-user-pass key pkcs11-id "
    "pkcs11-providers pkcs12 peer-fingerprint secret tls-auth tls-crypt tls-crypt-v2 verify-hash",
    "never opened, though they may change the result": "client-config-dir config",
    "never run": "auth-user-pass-verify client-connect client-disconnect client-crresponse "
    "dns-updown down ipchange iproute learn-address plugin route-pre-down route-up "
    "script-security tls-crypt-v2-verify tls-verify up",
    "never contacted": "remote local management port-share",
    "not reproduced, though they affect speed": "http-proxy socks-proxy engine max-packet-size "
    "mtu-test no-iv no-replay keysize scramble",
}

_REASON_BY_NAME = {name: why for why, names in _NAMES_BY_REASON.items() for name in names.split()}
LEFT_OUT = {
    name: _REASON_BY_NAME.get(name, "no bearing on throughput")
    for name in ARGUMENT_COUNTS
    if name not in _MODELLED
}


def is_known(name: str) -> bool:
    return name in ARGUMENT_COUNTS


def arguments_may_be_redacted(name: str) -> bool:
    """Returns whether people remove the directive's arguments before they share a config."""
    return name in SIGNS_OF_A_CONFIG or _REASON_BY_NAME.get(name, "").startswith("never")
