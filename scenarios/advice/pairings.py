"""The clients and servers that must work together while a plan is deployed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from scenarios.advice.old_clients import locked_out, on_each_version, server_alone
from scenarios.advice.setup import Setup, edited
from scenarios.configs.connection import Connection, connect
from scenarios.configs.side import Side
from scenarios.configs.versions import Version, refusal
from scenarios.scenario import ROLES, Role, Scenario

_CIPHER_LINES = ("cipher", "data-ciphers", "ncp-ciphers", "data-ciphers-fallback", "ncp-disable")


@dataclass(frozen=True)
class Pairing:
    client_name: str
    server_name: str
    client: Side
    server: Side
    offloaded: bool = False

    @property
    def expected(self) -> Connection:
        return connect(self.server, self.client)

    def lines(self, role: Role, version: Version) -> list[str]:
        """The data path's lines, for a build of this version. One of another series stands in for
        the end's own, with the ciphers that the end's own would accept."""
        side = self.client if role == "client" else self.server
        end = self.expected.ends.get(role)
        if end and end.cipher and side.keying == "tls" and side.version.series != version.series:
            listed = f"data-ciphers {':'.join(end.ciphers)}", f"cipher {end.cipher}"
            if side.is_openvpn3:  # it obeys fewer lines, and takes any compression that is pushed
                side = replace(side, directives=tuple(side.own), version=version)
                side = side.edited(["allow-compression asym"])
            side = side.edited([line.replace("NONE", "none") for line in listed], _CIPHER_LINES)
            side = side.edited(remove=[d for d in side.own if refusal(d, version)])
        return side.data_path_lines()

    def scenario(self, measured: Scenario) -> Scenario:
        """Of a bare link on the server's machine, since a proof measures nothing."""
        keys = ["runner", "arch", "clock", "server_host", "ssh_config", "inventory"]
        keys += [f"{role}_{key}" for role in ROLES for key in ("arch", "openvpn")]
        kept = replace(Scenario(), **{key: getattr(measured, key) for key in keys})
        expected = self.expected
        return replace(
            kept,
            server_host=measured.server_host or measured.client_host,
            proto=expected.proto,
            keying="static" if self.server.keying == "static" else "tls",
            mode="server" if self.server.serves_many else "p2p",
            cipher=expected.cipher or measured.cipher,
            dco="on" if self.offloaded else "off",
        )


def pairings(today: Setup, planned: Setup) -> Iterator[Pairing]:
    """Today's client against the server with every step that is said not to lock it out, also as
    older versions would offer less; and then the new client against the whole new server."""
    client, server = today.sides["client"], today.sides["server"]
    gentle = [c for c in planned.made if connect(edited(server, [c]), client).connects]
    if not today.connection.connects:
        gentle = [c for c in planned.made if not locked_out(today, [c])]
    whole = len(gentle) == len(planned.made)
    offloaded = planned.scenario.dco == "on"
    if gentle:
        steps = ", ".join(str(planned.made.index(change) + 1) for change in gentle)
        name = "the new server" if whole else f"the server after step {steps}"
        seen = set()
        for old in on_each_version(client):
            who = "Today's client"
            if old is not client:
                who += f", with the ciphers of OpenVPN {old.version.series}"
            pairing = Pairing(who, name, old, edited(server, gentle), offloaded and whole)
            expected = pairing.expected
            is_new = expected.connects and expected.cipher not in seen and not old.is_openvpn3
            if old is client or is_new:
                seen.add(expected.cipher)
                yield pairing
    if not (whole and server_alone(today, planned.made)):
        new = planned.sides
        yield Pairing("The new client", "the new server", new["client"], new["server"], offloaded)
