"""Turns an OpenWrt UCI file into directives, as OpenWrt's own scripts do.

The init script reads `config openvpn` sections. Later releases keep a tunnel in the network config
file, as an interface whose proto is openvpn.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scenarios.configs.lines import Directive, directive_of, split_words
from scenarios.errors import InvalidInput, nearest
from scenarios.released_directives import ARGUMENT_COUNTS

# A text that matches this is a UCI file with an OpenVPN instance.
SIGN = re.compile(
    r"""(?im)^[ \t]*(config|option[ \t]+['"]?proto['"]?)[ \t]+['"]?openvpn['"]?(\s|$)"""
)

_TRUE = ("1", "on", "true", "yes", "enabled")
_SWITCHES = {
    *(name for name, (_, most) in ARGUMENT_COUNTS.items() if most == 0),
    *("bind", "disable-dco", "management-external-key", "multihome"),
}
_CIPHER_LISTS = ("data-ciphers", "ncp-ciphers")
# These options are OpenWrt's own, and are not OpenVPN directives.
_OPENWRTS_OWN = {
    *("allow-deprecated", "auto", "cert-password", "defaultroute", "disabled", "enable"),
    *("enabled", "ipv6", "password", "username"),
}
# OpenWrt does not pass these to OpenVPN: in any section, in a `config openvpn` section, and in an
# interface's section.
_NEVER_PASSED = {"compat-mode", "tun-mtu-max", "udp-mtu"}
_NOT_BY_THE_INIT_SCRIPT = {"proto-force", "push-remove", "socket-flags"}
_NOT_FOR_AN_INTERFACE = {"ncp-ciphers", "ncp-disable"}
_DEPRECATED = {"allow-compression", "comp-lzo", "comp-noadapt", "compress", "link-mtu", "secret"}


@dataclass(frozen=True)
class _Value:
    line: int
    text: str
    is_list_item: bool


@dataclass
class _Section:
    kind: str
    name: str
    options: dict[str, list[_Value]] = field(default_factory=dict)

    def text(self, name: str) -> str:
        return self.options[name][-1].text.lower() if name in self.options else ""

    @property
    def is_interface(self) -> bool:
        return self.kind == "interface" and self.text("proto") == "openvpn"

    @property
    def is_enabled(self) -> bool:
        if self.is_interface:
            return self.text("disabled") not in _TRUE
        return self.text("enable") in _TRUE or self.text("enabled") in _TRUE


def _instances(lines: list[str], path: Path) -> list[_Section]:
    """Parses the file, and returns the sections that each describe an OpenVPN tunnel."""
    sections = [_Section("", "")]
    for line, text in enumerate(lines, 1):
        kind, name, value, *more = [*split_words(text, path, line), "", "", ""]
        kind, name = kind.lower(), name.lower().replace("_", "-")
        if kind == "config":
            sections.append(_Section(name, value if re.fullmatch(r"\w{1,64}", value) else ""))
        elif kind in ("option", "list") and value:
            found = _Value(line, " ".join([value, *more]).strip(), kind == "list")
            if kind == "option":
                sections[-1].options[name] = []
            sections[-1].options.setdefault(name, []).append(found)
    instances = [each for each in sections if each.kind == "openvpn" or each.is_interface]
    for number, each in enumerate(instances, 1):
        each.name = each.name or str(number)
    return instances


def instance_names(lines: list[str], path: Path) -> list[str]:
    """Returns the name of each OpenVPN instance. One without a name is called by its number."""
    return [each.name for each in _instances(lines, path)]


def _chosen(instances: list[_Section], path: Path, wanted: str | None) -> _Section:
    """Returns the instance named `wanted`, or else the only enabled one, or else the only one."""
    named = [each for each in instances if each.name.lower() == (wanted or "").lower()]
    choices = named[-1:] or [each for each in instances if each.is_enabled] or instances
    if not choices:
        raise InvalidInput(f"{path} has no OpenVPN instance. Give /etc/config/openvpn.")
    if len(choices) > 1:
        names = ", ".join(each.name for each in choices[:20])
        hint = nearest(wanted[:64], (each.name for each in instances)) if wanted else ""
        raise InvalidInput(
            f"{path} has the instances {names}. Choose one with --instance NAME.{hint}"
        )
    return choices[0]


def _why_dropped(section: _Section, name: str, value: _Value) -> str | None:
    """Returns why OpenWrt does not pass this option to OpenVPN, or None if it does."""
    never = _NOT_FOR_AN_INTERFACE if section.is_interface else _NOT_BY_THE_INIT_SCRIPT
    if name in _NEVER_PASSED or name in never:
        return "OpenWrt does not pass it to OpenVPN"
    lists = ("data-ciphers", "push", "remote") if section.is_interface else _CIPHER_LISTS
    if name in lists and not value.is_list_item:
        return "OpenWrt reads it only as a `list`"
    is_barred = section.is_interface and section.text("allow-deprecated") not in _TRUE
    if name in _DEPRECATED and is_barred:
        return "OpenWrt passes it on only with allow_deprecated"
    return None


def _directives(
    section: _Section, name: str, values: list[_Value], path: Path
) -> Iterator[Directive]:
    """Yields the directives that one UCI option becomes.

    The init script joins the items of a cipher list with colons. A switch is a directive without
    arguments, which is written only if its value is true.
    """
    if name in _CIPHER_LISTS and not section.is_interface:
        values = [_Value(values[0].line, ":".join(value.text for value in values), True)]
    for value in values:
        if name in _SWITCHES:
            if value.text.lower() in _TRUE:
                yield directive_of([name], path, value.line)
        elif name == "push":
            yield directive_of([name, value.text], path, value.line)
        elif (name, value.text) == ("compress", "frames_only"):
            yield directive_of([name], path, value.line)
        else:
            yield directive_of([name, *split_words(value.text, path, value.line)], path, value.line)


def read(lines: list[str], path: Path, instance: str | None) -> tuple[list[Directive], list[str]]:
    """Returns the instance's directives, and notes on the options that never reach OpenVPN."""
    section = _chosen(_instances(lines, path), path, instance)
    if "config" in section.options:
        raise InvalidInput(
            f"{path}:{section.options['config'][0].line}: the instance {section.name} points to "
            "another file, which the lab does not open. Give that file."
        )
    options = {
        name: values for name, values in section.options.items() if name not in _OPENWRTS_OWN
    }
    if section.is_interface:
        del options["proto"]
        if "ovpnproto" in options:
            options["proto"] = options.pop("ovpnproto")
    directives, notes = list[Directive](), list[str]()
    # OpenWrt's scripts write the options in the order of their own lists, not of the file. Wherever
    # that order matters, it is the alphabetical one.
    for name, values in sorted(options.items()):
        if why := _why_dropped(section, name, values[0]):
            notes.append(f"{path}:{values[0].line}: {name} has no effect: {why}.")
            continue
        directives += _directives(section, name, values, path)
        if section.is_interface and name == "data-ciphers" and values[1:]:
            notes.append(
                f"{path}:{values[0].line}: for an interface, only the last item of data_ciphers "
                "counts. Join the names with colons in one."
            )
    return directives, notes
