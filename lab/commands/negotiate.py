"""Implements `ovpnlab negotiate`, which shows the cipher that each server policy gives a client.

It also measures what OpenVPN gains when the client chooses the cipher.

A policy is the config lines by which a server chooses a cipher. Each is tried with two clients, one
with AES instructions and one without. The rig makes those handshakes, and each gives a row of the
report. OpenVPN has two policies: a fixed order, and following the client's order.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from analysis.formats import store
from analysis.formats.base import now
from analysis.formats.cautions import Caution, caution
from analysis.formats.negotiation import Handshake, Negotiation
from analysis.views.model import Report
from analysis.views.reports.negotiation_report import write_negotiation
from lab.commands.compare import CompareSettings, compare
from lab.commands.deferred_failure import DeferredFailure
from lab.commands.handshakes import SCRIPTS, HandshakeRig
from lab.controller.interrupts import uninterrupted
from lab.errors import Unsupported
from lab.programs import nginx
from lab.runners.session import Session
from lab.setup import packages
from scenarios.arms import parse_arms
from scenarios.errors import InvalidInput

_AES = "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-RSA-AES128-GCM-SHA256"
_CHACHA = "ECDHE-ECDSA-CHACHA20-POLY1305", "ECDHE-RSA-CHACHA20-POLY1305"
_ALLOWED = "AES-256-GCM:CHACHA20-POLY1305"


def _server_order(ciphers: str) -> list[str]:
    """Returns the nginx lines that make the server choose from these ciphers, in its own order."""
    return ["ssl_prefer_server_ciphers on;", f'ssl_ciphers "{ciphers}";']


_FIXED = _server_order(":".join(_AES + _CHACHA))
_POLICIES = {
    "nginx-boringssl": {
        "fixed": _FIXED,
        "chacha-first": _server_order(":".join(_CHACHA + _AES)),
        "groups": _server_order(f"[{'|'.join(_AES + _CHACHA)}]"),
    },
    "nginx-openssl": {
        "fixed": _FIXED,
        "prioritize-chacha": [*_FIXED, "ssl_conf_command Options PrioritizeChaCha;"],
    },
}
# The report shows these lines, for users to copy into their servers' configs.
_CONFIGURATION = {
    "nginx-boringssl, groups": _POLICIES["nginx-boringssl"]["groups"],
    "nginx-openssl, prioritize-chacha": _POLICIES["nginx-openssl"]["prioritize-chacha"],
    "openvpn, client-choice": [
        "# On the server, with client-connect.sh from this result's folder (OpenVPN 2.5 or later).",
        "# A server obeys only its last client-connect line. To keep the checks of a script that",
        "# you have, end the quoted command with: --chain /path/to/your-script",
        "# A client that offers neither cipher is refused. Add what yours need to both lists.",
        f"data-ciphers {_ALLOWED}",
        "script-security 2",
        f'client-connect "/etc/openvpn/client-connect.sh {_ALLOWED}"',
        "# On each client, the line that best-ciphers.sh prints.",
    ],
}


def check_cipher_string(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9:|\[\]+!@=_,. -]{1,2000}", text := text.strip()):
        raise InvalidInput(
            f"{text[:80]!r} is not a cipher string. Give names as nginx's ssl_ciphers takes them, "
            f"such as '[{_AES[0]}|{_CHACHA[0]}]'."
        )
    return text


class Negotiator:
    """Runs the handshakes and the comparisons of `ovpnlab negotiate`.

    The constructor refuses bad input, and installs or builds the servers.
    """

    def __init__(
        self,
        session: Session,
        servers: Sequence[str],
        own_nginx: Path | None,
        ciphers: str | None,
    ) -> None:
        self._session, self._servers = session, servers
        self._programs: dict[str, Path] = {}
        self._policies = {name: dict(policies) for name, policies in _POLICIES.items()}
        self._cautions: list[Caution] = []
        if own_nginx:
            try:
                self._programs[f"nginx-{nginx.library_of(own_nginx).lower()}"] = own_nginx
            except Unsupported as error:
                raise InvalidInput(str(error)) from None
        packages.ensure("run", "build")
        builders = {"nginx-boringssl": nginx.on_boringssl, "nginx-openssl": nginx.on_openssl}
        for server in filter(builders.get, servers):
            packages.ensure("boringssl")
            if server not in self._programs:
                self._programs[server] = builders[server](session.progress)
        self._rig = session.enter_context(HandshakeRig(session.this_machine()))
        if ciphers:
            self._add_custom(ciphers)

    def _add_custom(self, ciphers: str) -> None:
        """Adds the user's cipher string as a policy of each nginx that accepts it."""
        refusals = {}
        for server in filter(self._programs.get, self._servers):
            # OpenSSL has no [A|B] groups, and would silently drop the names inside one.
            if server == "nginx-openssl" and re.search(r"[\[\]|]", ciphers):
                refusals[server] = " OpenSSL has no [A|B] groups."
            elif why := self._rig.refusal(self._programs[server], _server_order(ciphers)):
                refusals[server] = why
            else:
                self._policies[server]["custom"] = _server_order(ciphers)
        self._cautions += [
            caution("cipher-string-refused", server=name, why=why) for name, why in refusals.items()
        ]
        if not any("custom" in policies for policies in self._policies.values()):
            fix = "Give nginx a string that `openssl ciphers` accepts."
            raise InvalidInput("\n".join([*map(str, self._cautions), fix]))

    def run(
        self, folder: Path, time_limit_seconds: float, command: str
    ) -> tuple[Negotiation, Report, DeferredFailure]:
        """Makes the handshakes, measures OpenVPN unless the time limit is 0, and saves the report.

        A failure is returned and not raised, so that the caller can first show what was found.
        """
        started_at, rows = now(), list[Handshake]()
        with DeferredFailure() as deferred:
            for server in self._servers:
                with self._session.progress.step(f"Handshakes with {server}"):
                    for name, lines in self._policies.get(server, {}).items():
                        rows += self._rig.with_nginx(server, self._programs[server], name, lines)
                    for client_choice in (False, True) if server == "openvpn" else ():
                        rows += self._rig.with_openvpn(_ALLOWED, client_choice)
            if time_limit_seconds and "openvpn" in self._servers:
                self._measure_gains(
                    [row for row in rows if row.server == "openvpn"], folder, time_limit_seconds
                )
        document = Negotiation(
            started_at=started_at,
            status=deferred.status,
            error=deferred.error,
            command=command,
            rows=rows,
            configuration={
                name: lines
                for name, lines in _CONFIGURATION.items()
                if name.partition(",")[0] in self._servers
            },
            cautions=self._cautions,
            machine=self._rig.machine_facts,
            software=list(self._rig.software.values()),
        )
        with uninterrupted():
            for name, text in self._rig.logs.items():
                store.write(folder / store.RAW / name, text)
            for script in SCRIPTS.glob("*.sh") if "openvpn" in self._servers else ():
                store.write(folder / script.name, script.read_text())
                (folder / script.name).chmod(0o755)
            report = write_negotiation(folder, document)
            store.finish(folder / "negotiate.json", document)
        return document, report, deferred

    def _measure_gains(
        self, rows: list[Handshake], folder: Path, time_limit_seconds: float
    ) -> None:
        """Compares the old and the new cipher's throughput, for each client whose cipher changed.

        `rows` has the two clients' handshakes under the fixed order, and then under their own. The
        rows get the figures and verdicts. The throughputs are left out if a caution invalidates any
        of the comparison's figures.
        """
        for fixed, chosen in zip(rows[:2], rows[2:], strict=True):
            fixed.verdict = "baseline"
            chosen.verdict = "same" if fixed.cipher == chosen.cipher else "undecided"
            if chosen.verdict == "same":
                continue
            base = {"mode": "server", "client_cpu": fixed.client_cpu}
            arms = parse_arms([f"cipher={fixed.cipher},{chosen.cipher}"], [], base)
            place = folder / f"client-{fixed.client_cpu}"
            outcome = compare(
                self._session, arms, place, CompareSettings(time_limit_seconds), "cipher"
            )
            for row, arm in zip((fixed, chosen), outcome.comparison.arms, strict=True):
                row.ratio, row.verdict = arm.ratio, arm.verdict
                row.throughput_mbps = arm.throughput_mbps.median if arm.throughput_mbps else None
            doubts = [each for each in outcome.comparison.cautions if each.invalidates]
            self._cautions += doubts
            if doubts:
                fixed.throughput_mbps = chosen.throughput_mbps = None
            outcome.deferred.raise_failure()
