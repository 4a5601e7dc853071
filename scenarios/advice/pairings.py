"""Lists the pairs of client and server configs that must work while a plan is rolled out.

A plan is the list of changes that `advise` recommends, and its steps are those changes. `today`
holds the configs (`sides`) before it, and `planned` those after it, with the changes in `made`. The
model is `scenarios.configs`, which predicts what OpenVPN does with a pair of configs. A directive
is of the data path if it affects how the tunnel's data packets are handled. A series is a version
such as 2.6.
"""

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
    """Holds a client and a server that the lab starts, to prove that they connect."""

    client_name: str
    server_name: str
    client: Side
    server: Side
    offloaded: bool = False

    @property
    def expected(self) -> Connection:
        """Returns the connection that the model predicts for this pair."""
        return connect(self.server, self.client)

    def lines(self, role: Role, version: Version) -> list[str]:
        """Returns the end's data path directives, for an OpenVPN build of this version.

        If the build is of another series than the end, it imitates the end: it gets the ciphers
        that the end's own version would accept.
        """
        side = self.client if role == "client" else self.server
        end = self.expected.ends.get(role)
        if end and end.cipher and side.keying == "tls" and side.version.series != version.series:
            listed = f"data-ciphers {':'.join(end.ciphers)}", f"cipher {end.cipher}"
            # OpenVPN 3 obeys fewer directives, and accepts any compression that is pushed.
            if side.is_openvpn3:
                side = replace(side, directives=tuple(side.own), version=version)
                side = side.edited(["allow-compression asym"])
            side = side.edited([line.replace("NONE", "none") for line in listed], _CIPHER_LINES)
            side = side.edited(remove=[d for d in side.own if refusal(d, version)])
        return side.data_path_lines()

    def scenario(self, measured: Scenario) -> Scenario:
        """Returns the scenario in which to prove that the pair connects.

        A proof measures nothing, so it runs over an unshaped link on the server's machine.
        """
        keys = ["runner", "arch", "clock", "server_host", "ssh_config", "inventory"]
        keys += [f"{role}_{key}" for role in ROLES for key in ("arch", "openvpn")]
        kept = replace(Scenario(), **{key: getattr(measured, key) for key in keys})
        expected = self.expected
        return replace(
            kept,
            server_host=measured.server_host or measured.client_host,
            proto=expected.proto,
            keying="static" if self.server.keying == "static" else "tls",
            mode="server" if self.server.in_server_mode else "p2p",
            cipher=expected.cipher or measured.cipher,
            dco="on" if self.offloaded else "off",
        )


def pairings(today: Setup, planned: Setup) -> Iterator[Pairing]:
    """Yields the pairs that must be proven to connect.

    First comes today's client, against a server with every step that is predicted not to lock it
    out. That pair is repeated for each other client version that would get another cipher. Last
    comes the new client against the server with all steps, unless that is the same pair.
    """
    client, server = today.sides["client"], today.sides["server"]
    compatible = [c for c in planned.made if connect(edited(server, [c]), client).connects]
    if not today.connection.connects:
        compatible = [c for c in planned.made if not locked_out(today, [c])]
    has_all_steps = len(compatible) == len(planned.made)
    offloaded = planned.scenario.dco == "on"
    if compatible:
        steps = ", ".join(str(planned.made.index(change) + 1) for change in compatible)
        name = "the new server" if has_all_steps else f"the server after step {steps}"
        seen = set()
        for old in on_each_version(client):
            who = "Today's client"
            if old is not client:
                who += f" (limited to the ciphers of OpenVPN {old.version.series})"
            pairing = Pairing(
                who, name, old, edited(server, compatible), offloaded and has_all_steps
            )
            expected = pairing.expected
            is_new = expected.connects and expected.cipher not in seen and not old.is_openvpn3
            if old is client or is_new:
                seen.add(expected.cipher)
                yield pairing
    if not (has_all_steps and server_alone(today, planned.made)):
        new = planned.sides
        yield Pairing("The new client", "the new server", new["client"], new["server"], offloaded)
