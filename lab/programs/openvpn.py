"""Finds out what an OpenVPN build supports, and writes the config that runs a scenario."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from lab.controller.local import Command, Completed
from lab.errors import Unsupported, quote
from lab.machines.machine import Machine
from scenarios import ciphers
from scenarios.configs import versions
from scenarios.errors import BrokenBuild, ImpossibleScenario, nearest
from scenarios.scenario import Role, Scenario, peer_of
from scenarios.text import shell_word

INNER_NETWORK = ipaddress.ip_network("198.19.0.0/20")  # reserved for benchmarks (RFC 2544)

STATIC_KEY_CONSENT = "allow-deprecated-insecure-static-crypto"


@dataclass(frozen=True)
class Build:
    program: str
    version: str
    crypto_library: str
    ciphers: tuple[str, ...]
    digests: tuple[str, ...]
    has_dco: bool
    has_legacy_provider: bool

    @property
    def series(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])

    @property
    def release(self) -> versions.Version:
        """Returns the version in the form that scenarios/configs uses. 2.7_rc1 counts as 2.7."""
        return versions.parse_version(self.version.partition("_")[0])


def parse_version(text: str) -> tuple[str, str] | None:
    """Returns the versions of OpenVPN and of its crypto library, from `openvpn --version`."""
    version = re.search(r"(?m)^OpenVPN (\d+\.\d+[\w.]*)", text)
    library = re.search(r"(?m)^library versions: ([A-Za-z][A-Za-z -]*? [\w.]+)", text)
    return (version[1], library[1] if library else "unknown") if version else None


def parse_ciphers(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"(?m)^(\S+) +\(\d+ BIT\b", text.upper()))


def parse_digests(text: str) -> tuple[str, ...]:
    """Returns the digests that `openvpn --show-digests` lists.

    The words after the size are ignored. They are "digest size" or "default key", depending on the
    crypto library.
    """
    return tuple(re.findall(r"(?m)^(\S+) [1-9]\d* BIT\b", text.upper()))


def inspect(attempt: Callable[[Command], Completed], program: str) -> Build:
    """Asks an OpenVPN program for its version, ciphers and digests. `attempt` runs a command.

    With OpenSSL 3 it first tries the legacy provider, which adds the old ciphers.
    """
    said = attempt([program, "--version"])
    if not (found := parse_version(said.stdout)):
        problem = f"`{shell_word(program)} --version` does not answer as OpenVPN does:"
        problem += quote(said.stderr or said.stdout or "(it printed nothing)", 3)
        if program == "openvpn":
            raise Unsupported(f"{problem}\nInstall OpenVPN; `ovpnlab provision` does that.")
        raise BrokenBuild(f"{problem}\nGive the path of an OpenVPN build.")
    legacy = False
    if re.match(r"OpenSSL [3-9]", found[1]):
        listing = attempt([program, "--providers", "legacy", "default", "--show-ciphers"])
        legacy = listing.code == 0
    if not legacy:
        listing = attempt([program, "--show-ciphers"])
    return Build(
        program,
        *found,
        ciphers=parse_ciphers(listing.stdout),
        digests=parse_digests(attempt([program, "--show-digests"]).stdout),
        has_dco="[DCO]" in said.stdout,
        has_legacy_provider=legacy,
    )


@cache
def build_on(machine: Machine, program: str) -> Build:
    return inspect(machine.attempt, program)


def check_offer(build: Build, scenario: Scenario) -> None:
    """Raises an error if the build is too old, or lacks the scenario's cipher, digest or DCO."""
    name = f"OpenVPN {build.version}"
    if build.series < (2, 5):
        raise Unsupported(f"{name} is too old for the lab. Use 2.5 or later.")
    check_names(build, scenario)
    if scenario.dco == "on" and not build.has_dco:
        raise Unsupported(f"{name} was built without DCO. Use --dco off, or --runner qemu.")


def check_names(build: Build, scenario: Scenario) -> None:
    """Raises ImpossibleScenario if the build lacks the scenario's cipher or digest."""
    name = f"OpenVPN {build.version}"
    for kind, wanted, offered in (
        ("cipher", scenario.cipher, build.ciphers),
        ("digest", scenario.auth or "none", build.digests),
    ):
        if wanted.upper() not in (*offered, ciphers.NONE):
            raise ImpossibleScenario(
                f"{name} has no {kind} {wanted}.{nearest(wanted, [*offered, 'none'])} "
                f"`openvpn --show-{kind}s` lists them."
            )


def config(
    scenario: Scenario,
    role: Role,
    build: Build,
    *,
    addresses: Mapping[Role, str],
    inner_addresses: Mapping[Role, str],
    port: int,
    device: str,
    keys: Mapping[str, str],
) -> list[str]:
    """Returns the lines of one end's config.

    `keys` maps directives such as `cert` to paths. The device `null` carries no traffic.
    """
    lines = [f"dev {device}", f"tun-mtu {scenario.tun_mtu}"]
    if device != "null":
        lines.append("dev-type tun")
    transport = f"tcp{scenario.ip}-{role}" if scenario.proto == "tcp" else f"udp{scenario.ip}"
    lines.append(f"proto {transport}")
    if role == "server":
        lines += [f"local {addresses['server']}", f"lport {port}"]
    else:
        lines += [f"remote {addresses['server']} {port}", f"local {addresses['client']}", "lport 0"]

    if scenario.mode == "p2p":
        lines.append(f"ifconfig {inner_addresses[role]} {inner_addresses[peer_of(role)]}")
    elif role == "server":
        lines += [
            "topology subnet",
            f"server {INNER_NETWORK.network_address} {INNER_NETWORK.netmask}",
        ]
    else:
        lines.append("client")

    cipher = "none" if scenario.cipher == ciphers.NONE else scenario.cipher
    if build.has_legacy_provider and ciphers.needs_legacy_provider(scenario.cipher):
        lines.append("providers legacy default")
    # Since 2.6, only `data-ciphers` selects the cipher under TLS. `cipher` is for a static key, and
    # for 2.5 in p2p mode.
    lines.append(f"cipher {cipher}")
    if scenario.keying == "tls":
        lines += [f"data-ciphers {cipher}", f"data-ciphers-fallback {cipher}", f"tls-{role}"]
        lines += ["dh none"] if role == "server" else []
        if scenario.cipher == ciphers.NONE and scenario.rekey_without_cipher == "off":
            lines.append("reneg-bytes 0")  # OpenVPN treats "none" as a weak cipher
        # Under the instruction clock, random extra work must be avoided.
        if scenario.meter.counts_instructions and not scenario.link_loss_percent:
            # The link loses nothing, and a needless retransmission would make a fresh tunnel busy.
            lines.append("tls-timeout 120")
    elif build.series >= (2, 7):
        lines.append(STATIC_KEY_CONSENT)
    if scenario.auth:
        lines.append(f"auth {scenario.auth}")
    lines += [f"{directive} {path}" for directive, path in keys.items()]
    if (scenario.dco == "off" or device == "null") and build.has_dco:
        lines.append("disable-dco")  # OpenVPN uses DCO by default if the module exists

    # The log names the cipher in use only from verb 4 on.
    lines += ["verb 4", "mute 50", "mute-replay-warnings"]
    return [*lines, *scenario.end(role).directives]
