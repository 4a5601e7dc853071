"""Recognises files that people give in place of a config, and says which file to give instead."""

import re
from pathlib import Path

from scenarios.errors import InvalidInput

_A_CONFIG = "Give a client's .ovpn or a server's .conf."
_A_PROFILE = "Give a client's profile, the .ovpn file that it exports."
_ITS_CONFIG = "Give the config that this OpenVPN was started with."
_ONLY_OPENVPN = "The lab reads only OpenVPN's configs."
_IN_A_LOG = (
    r"Initialization Sequence Completed|Current Parameter Settings:|TLS Error: |TLS: Initial packet"
    r"|PUSH: Received control|Peer Connection Initiated|Options error: |library versions: "
    r"|VERIFY (OK|ERROR): |(TCP|UDP)\w* link (local|remote)|MULTI(_sva)?: |EVENT: [A-Z]{4}"
    r"|Data Channel\b[^\n]{0,20}: |SIG(USR1|TERM|HUP)\[|OpenVPN (core )?\d\.\d"
    r"|o(pen)?vpn[\w-]{0,40}\[\d+\]: "
)

# Each row has a pattern for the start of a line, what such a text is, and what the user should do.
# The first row that matches is used.
_FORMS = (
    (
        r"(uci (set|add_list) )?openvpn\.[\w@\[\]-]+(\.\w+)?=|network\.\w+\.proto='?openvpn",
        "the output of `uci show`, or a list of uci commands",
        "Give OpenWrt's own file, /etc/config/openvpn, or the config that its `config` names.",
    ),
    (
        r"/interface[ /]ovpn-(server|client)|#[^\n]{0,40} by RouterOS \d",
        "an export of MikroTik's RouterOS, which has an OpenVPN of its own",
        "Give a client's profile, the .ovpn file with which a computer connects to it.",
    ),
    (
        r"set interfaces openvpn |openvpn vtun\d+ \{",
        "a configuration of VyOS or EdgeOS",
        "Give the config that the router generates for OpenVPN, or a client's profile.",
    ),
    (
        r"<(pfsense|opnsense|openvpn-server|openvpn-client)>",
        "a backup of pfSense or OPNsense",
        "Give the config that it generates under /var/etc/openvpn, or a client's profile.",
    ),
    (
        r"(nvram set )?(vpn_(client|server)\d?_\w+|openvpn(cl)?_\w+)=",
        "a list of a router's nvram settings",
        _A_PROFILE,
    ),
    (
        r"\[(Interface|Peer|WireGuard|WireGuardPeer)\][ \t]*$|(private|public) key: ",
        "a WireGuard config, or the output of `wg`",
        f"{_ONLY_OPENVPN} To measure WireGuard, run `ovpnlab run --tunnel wireguard`.",
    ),
    (
        r"conn [%\w-]+[ \t]*$|config setup[ \t]*$|connections \{|crypto (isakmp|ikev2|ipsec) ",
        "an IPsec configuration",
        _ONLY_OPENVPN,
    ),
    (
        r"OpenVPN (CLIENT LIST|STATISTICS)|TITLE[,\t]OpenVPN|(HEADER[,\t])?CLIENT_LIST[,\t]"
        r"|Common Name,Real Address",
        "an OpenVPN status file",
        _ITS_CONFIG,
    ),
    (
        r"Originally developed by James Yonan",
        "the output of `openvpn --version`",
        f"{_A_CONFIG} The version goes in --server-version or --client-version.",
    ),
    (
        rf"(?![#;])[^\n]{{0,160}}?(?-i:{_IN_A_LOG})",
        "an OpenVPN log, or it has lines of one",
        f"{_ITS_CONFIG} Leave the log's lines out.",
    ),
    (
        r"vpn\.(data|service-type):",
        "the output of `nmcli`",
        "Give the keyfile from /etc/NetworkManager/system-connections.",
    ),
    (
        r"\[(connection|vpn)\][ \t]*$",
        "a NetworkManager keyfile, but not one for OpenVPN",
        _ONLY_OPENVPN,
    ),
    (r"\[(Unit|Service)\][ \t]*$", "a systemd unit", "Give the config that its ExecStart names."),
    (
        r"\[[\w-]+\][ \t]*\n(?:[^\n]*\n){0,12}?[ \t]*(accept|connect)[ \t]*=",
        "a config of stunnel",
        "Give the config of the OpenVPN behind it.",
    ),
    (
        r"services:[ \t]*$|apiVersion: |FROM [\w./-]+:[\w.-]+[ \t]*$",
        "a container's definition",
        "Give the config that OpenVPN reads inside the container.",
    ),
    (
        r"(sudo |exec |\w+ +\d+ [^\n]{0,80} )?[\w./-]{0,80}openvpn(\.exe)? +--\w",
        "a command line",
        "Give the file that its --config names, or put each option on a line of its own.",
    ),
    (
        r"<plist\b",
        "a configuration profile for Apple's devices",
        "Give the .ovpn it was made from.",
    ),
    (
        r"<!doctype html|<html\b",
        "a web page, as a download gives it when it needs a login",
        "Download the profile again in a browser.",
    ),
    (
        r'"(vpn\.(server|daemon|client)|admin_ui|cs)\.[\w.]+":',
        "the settings of OpenVPN Access Server",
        _A_PROFILE,
    ),
    (r"\{\\rtf\d", "a document in Rich Text Format", "Save it as plain text."),
    (r"@@ -\d+(,\d+)? \+\d", "a diff", "Give the whole config."),
    (
        r"\{[{%]|[a-z][\w-]* +\{\{",
        "a template",
        "Give the config that is made from it, with the values filled in.",
    ),
    (
        r"```|\[/?(code|oconf)\b|\[?[\w.-]+@[\w.-]+[: ][^\n]{0,80}?[#$] |\$ (sudo|cat) ",
        "a paste from a page or a terminal, with lines that are not OpenVPN's",
        "Leave out the prompt and the marks around the config.",
    ),
    (r"set_var EASYRSA|export (KEY_|EASY_RSA)", "the settings of easy-rsa", _A_CONFIG),
)
# These rows are tried only on a text that does not look like a config.
_FRAGMENTS = (
    (r"-----BEGIN |<(ca|cert|key|tls-auth|tls-crypt)>", "only a key or a certificate", _A_CONFIG),
    (
        r"(ifconfig-push|ifconfig-ipv6-push|iroute|iroute-ipv6|push-reset)\b",
        "one client's file from a client-config-dir",
        "Give the server's config.",
    ),
    (
        r"[^\s,]+,\d+\.\d+\.\d+\.\d+,?",
        "a file of ifconfig-pool-persist",
        "Give the server's config.",
    ),
    (r"\[ *(\d+|ID)\] +(Interval|local|\d)", "the output of iperf", _A_CONFIG),
)


def _refuse(path: Path, text: str, forms: tuple[tuple[str, str, str], ...]) -> None:
    for sign, what, fix in forms:
        if re.search(rf"(?im)^[ \t]*+(?:{sign})", text):
            raise InvalidInput(f"{path} is {what}. {fix}")


def refuse_other_form(path: Path, text: str) -> None:
    """Raises InvalidInput if the text has a format that the lab recognises but does not read."""
    _refuse(path, text, _FORMS)


def refuse_fragment(path: Path, text: str) -> None:
    """Raises InvalidInput if the text is a file that often lies beside a config, such as a key."""
    _refuse(path, text, _FRAGMENTS)
