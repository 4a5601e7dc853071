"""Builds the report of `negotiate`: which cipher each client gets in its handshake.

A policy is a server's rule for choosing the cipher. The fixed policy, which is the baseline, uses
the server's own order, and others let the client choose. A client's CPU is `host`, or `noaes` if
its AES instructions are hidden.
"""

from collections.abc import Sequence
from pathlib import Path

from analysis.formats.negotiation import CLIENT_CPUS, Handshake, Negotiation
from analysis.views.model import Code, Report, Section, Table, failure_of
from analysis.views.render.files import save_report
from analysis.views.sections.what_ran import machine_text, what_ran_under

_HEADINGS = ("Server", "Policy", "Protocol", "Client with AES", "Client without")


def _short(cipher: str | None) -> str:
    """Shortens the name of a TLS cipher suite to its cipher."""
    if not cipher:
        return "no handshake"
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
        cases.setdefault(case, dict.fromkeys(CLIENT_CPUS, "not tried"))
        cases[case][row.client_cpu] = _short(row.cipher)
    return [(*case, *ciphers.values()) for case, ciphers in cases.items()]


def _gain(row: Handshake, fixed: Handshake | None) -> str:
    if row.ratio:
        return f"{row.verdict}, {row.ratio}."
    if fixed and fixed.cipher == row.cipher:
        return "the same cipher, so nothing changes."
    return "what that gains is not known."


def _gains(negotiation: Negotiation) -> list[str]:
    """Returns a sentence for each kind of client, on what choosing its cipher gains over the fixed
    policy. Only OpenVPN's rows have a verdict.
    """
    fixed = {row.client_cpu: row for row in negotiation.rows if row.verdict == "baseline"}
    return [
        "With OpenVPN's client-choice, the client "
        f"{'with' if row.client_cpu == 'host' else 'without'} AES gets {row.cipher}: "
        + _gain(row, fixed.get(row.client_cpu))
        for row in negotiation.rows
        if row.verdict and row.verdict != "baseline"
    ]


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
        answer=_gains(negotiation),
        cautions=negotiation.warnings,
        sections=sections,
        what_ran=[*negotiation.software, *(what_ran_under(folder) or machine)],
        commands=[negotiation.command],
    )
    return save_report(folder, report)
