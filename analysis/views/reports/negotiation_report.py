"""Builds the report of `negotiate`: which cipher each client gets in its handshake.

A policy is a server's rule for choosing the cipher. The fixed policy, which is the baseline, uses
the server's own order, and others let the client choose. A client's CPU is `host`, or `noaes` if
its AES instructions are hidden.
"""

from collections.abc import Sequence
from pathlib import Path

from analysis.formats.negotiation import CLIENT_CPUS, Handshake, Negotiation
from analysis.ratio_wording import THROUGHPUT
from analysis.views.model import Code, Report, Section, Table, failure_of
from analysis.views.render.files import save_report
from analysis.views.sections.what_ran import machine_text, what_ran_under
from analysis.wording import listed
from scenarios import meters

_HEADINGS = ("Server", "Policy", "Protocol", "Client with AES", "Client without")
_NO_HANDSHAKE, _NOT_TRIED = "no handshake", "not tried"


def _short(cipher: str | None) -> str:
    """Shortens the name of a TLS cipher suite to its cipher."""
    if not cipher:
        return _NO_HANDSHAKE
    if not cipher.startswith("TLS_"):
        return cipher
    return cipher.removeprefix("TLS_").rpartition("WITH_")[2].rpartition("_")[0].replace("_", "-")


def _table(negotiation: Negotiation) -> list[Sequence[str]]:
    """Returns a row for each server, policy and protocol, with the cipher that each kind of client
    got.
    """
    cases: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in negotiation.rows:
        case = row.server, row.policy, row.protocol or ""
        cases.setdefault(case, dict.fromkeys(CLIENT_CPUS, _NOT_TRIED))
        cases[case][row.client_cpu] = _short(row.cipher)
    return [(*case, *ciphers.values()) for case, ciphers in cases.items()]


def _gain(row: Handshake, fixed: Handshake | None) -> str:
    if row.ratio and row.verdict:
        return f"which {THROUGHPUT.claim(row.ratio, row.verdict, meters.THROUGHPUT.margin)}"
    if fixed and fixed.cipher == row.cipher:
        return "as before"
    return "at a speed that was not measured"


def _gains(negotiation: Negotiation) -> list[str]:
    """Returns a sentence on what each kind of client gains over the fixed policy, if it may choose
    its cipher. Only OpenVPN's rows have a verdict.
    """
    fixed = {row.client_cpu: row for row in negotiation.rows if row.verdict == "baseline"}
    gains = [
        f"a client {'with' if row.client_cpu == 'host' else 'without'} AES instructions gets "
        f"{row.cipher}, {_gain(row, fixed.get(row.client_cpu))}"
        for row in negotiation.rows
        if row.verdict and row.verdict != "baseline"
    ]
    return [f"If OpenVPN lets its clients choose, {', and '.join(gains)}."] if gains else []


def _policies_that_adapt(negotiation: Negotiation) -> list[str]:
    """Names the policies that always give the two kinds of client different ciphers."""
    adapts: dict[str, bool] = {}
    for server, policy, _, *ciphers in _table(negotiation):
        name = f"{server} with `{policy}`"
        differ = len(set(ciphers)) > 1 and not {_NO_HANDSHAKE, _NOT_TRIED} & set(ciphers)
        adapts[name] = adapts.get(name, True) and differ
    if names := [name for name, always in adapts.items() if always]:
        return [f"Each client gets a cipher that suits its CPU from {listed(names)}."]
    return ["No policy always lets the client's CPU decide the cipher."] if adapts else []


def write_negotiation(folder: Path, negotiation: Negotiation) -> Report:
    machine = [machine_text(negotiation.machine)] if negotiation.machine else []
    sections = [Section("Handshakes", [Table(_HEADINGS, _table(negotiation), key_columns=3)])]
    sections += [
        Section(f"To let clients choose: {name}", [Code(lines)])
        for name, lines in negotiation.configuration.items()
    ]
    report = Report(
        "Which client gets which cipher?",
        negotiation.started_at,
        failure_of(negotiation.status, negotiation.error),
        answer=[*_policies_that_adapt(negotiation), *_gains(negotiation)],
        cautions=negotiation.warnings,
        sections=sections,
        what_ran=[*negotiation.software, *(what_ran_under(folder) or machine)],
        commands=[negotiation.command],
    )
    return save_report(folder, report)
