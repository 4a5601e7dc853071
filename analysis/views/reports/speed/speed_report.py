"""Builds the report of the cipher benchmarks, beside the figures that others published.

A row is one benchmark's figure for one cipher, operation, block size and CPU. Its `share_of_aes` is
its speed relative to that of AES-256-GCM, the `REFERENCE`. `factor` converts a figure to the unit
that is shown.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from analysis.formats.speed import REFERENCE, Prediction, Speed, SpeedRow, Tool
from analysis.views.charts.axes import axis
from analysis.views.model import (
    Caption,
    Medium,
    Range,
    RangeColumn,
    Report,
    Section,
    Table,
    failure_of,
)
from analysis.views.render.files import save_report
from analysis.views.reports.speed import published
from analysis.views.sections.what_ran import what_ran
from analysis.wording import hardware, number, sentence

_TITLES: dict[Tool, str] = {
    "openssl": "openssl speed -evp",
    "boringssl": "BoringSSL's speed, sealing",
    "per-packet": "Per packet: the calls that OpenVPN makes",
}
_MOST_LIKE_OPENVPN: tuple[Tool, ...] = ("per-packet", "openssl", "boringssl")
_CHACHA20 = "CHACHA20-POLY1305"
_PACKET_BYTES = 1500


def unit(speed: Speed, tool: Tool) -> tuple[str, float]:
    """Returns the unit that the tool customarily uses, and the factor that converts to it."""
    if not speed.is_throughput:
        return speed.unit, 1
    name, factor = ("kB/s", 1000) if tool == "openssl" else ("MB/s", 1)
    return f"{name}, emulated" if speed.timed_an_emulated_cpu else name, factor


def _texts(row: SpeedRow, factor: float) -> Sequence[str]:
    span = ""
    if row.low is not None and row.high is not None:
        span = f"{number(row.low * factor)} to {number(row.high * factor)}"
    share = "" if row.share_of_aes is None else f"{row.share_of_aes:.0%}"
    case = row.cpu, row.cipher, row.operation, str(row.block_bytes)
    figure = f"{'at least ' if row.is_lower_bound else ''}{number(row.median * factor)}"
    return *case, figure, span, share


def _range(row: SpeedRow, factor: float) -> Range:
    low, high = (edge and edge * factor for edge in (row.low, row.high))
    return Range(row.median * factor, low, high, [trial * factor for trial in row.trials])


def _measured(speed: Speed) -> Iterator[Section]:
    """Yields a table with a chart for each benchmark tool that has figures. The terminal has
    room only for the tool that is most like OpenVPN."""
    shown = min((row.tool for row in speed.rows), key=_MOST_LIKE_OPENVPN.index, default=None)
    for tool in _MOST_LIKE_OPENVPN:
        if rows := [row for row in speed.rows if row.tool == tool]:
            name, factor = unit(speed, tool)
            headings = "CPU", "Cipher", "Operation", "Bytes", name, "95% interval", "Of AES-256-GCM"
            ranges = [_range(row, factor) for row in rows]
            chart = RangeColumn(axis(max(*r.trials, r.high or 0) for r in ranges), ranges)
            texts = [_texts(row, factor) for row in rows]
            table = Table(headings, texts, key_columns=3, chart=chart)
            yield Section(_TITLES[tool], [table], Medium.ALL if tool == shown else ~Medium.TERMINAL)


def _prediction_texts(row: Prediction) -> Sequence[str]:
    figure = number(row.figure)
    kind = "predicted" if row.predicted else "measured"
    ratios = f"×{row.tunnel_ratio:.2f}", f"×{row.benchmark_ratio:.2f}"
    return row.cpu, row.cipher, f"{figure} {kind}", *ratios


def _beside_devices(speed: Speed) -> Section:
    """Returns a table of AES against ChaCha20 at 1500 bytes: first as measured here, and then as
    others published it for their devices.

    The AES figure of a measured row is worked out from ChaCha20's figure and its share of AES.
    """
    devices: dict[tuple[str, str], dict[str, float]] = {}
    for row in published.figures("modern-crypto-iii"):
        aes = "with" if row["aes_hardware"] == "yes" else "no"
        name = f"{row['device']}, {row['system']}", f"{row['arch']}, {aes} AES"
        devices.setdefault(name, {})[row["cipher"]] = float(row["value"])
    here = "measured here" if speed.is_throughput else "measured here in instructions"
    rows: list[Sequence[str]] = [
        (
            f"cpu={row.cpu}, {here} by {row.tool}",
            f"{end.arch}, {'with' if end.aes_hardware else 'no'} AES",
            *(
                number(row.mb_per_s * 1000 / scale) if row.mb_per_s else ""
                for scale in (row.share_of_aes, 1)
            ),
            f"{row.share_of_aes:.0%}",
        )
        for row in speed.rows
        if (row.cipher, row.operation, row.block_bytes) == (_CHACHA20, "encrypt", 1500)
        and row.share_of_aes
        for end in [speed.cpus[row.cpu]]
    ]
    rows += [
        (
            *name,
            number(kb[REFERENCE]),
            number(kb[_CHACHA20]),
            f"{kb[_CHACHA20] / kb[REFERENCE]:.0%}",
        )
        for name, kb in devices.items()
    ]
    title = f"Beside figures published by others, in {published.SOURCES['modern-crypto-iii']}"
    headings = "openssl speed, 1500 bytes", "", "AES kB/s", "ChaCha20 kB/s", "Of AES"
    return Section(title, [Table(headings, rows, key_columns=2)], Medium.FILES)


def _through_a_tunnel(speed: Speed) -> Section:
    name = sentence(speed.unit)
    headings = "CPU", "Cipher", name, "Against the first row", "The same for the cipher alone"
    rows = [_prediction_texts(row) for row in speed.predictions]
    return Section("Through a tunnel", [Table(headings, rows, key_columns=2)])


def _published_for_boringssl() -> Section:
    rows = [
        (row["device"], row["cipher"], row["block_bytes"], row["value"])
        for row in published.figures("boringssl-groups")
    ]
    title = f"Published by others, in {published.SOURCES['boringssl-groups']}"
    table = Table(("BoringSSL's speed", "Cipher", "Bytes", "MB/s"), rows, key_columns=2)
    return Section(title, [table], Medium.FILES)


def _answer(speed: Speed) -> Iterator[str]:
    """Yields a sentence for each CPU, on the fastest cipher at the block size nearest a packet's.

    It comes from the benchmark that is most like OpenVPN. Where the lab gives no ratio between the
    ciphers, it names no fastest one.
    """
    for cpu in speed.cpus:
        rows = [
            r for r in speed.rows if (r.cpu, r.operation) == (cpu, "encrypt") and r.share_of_aes
        ]
        if not rows:
            continue
        like = min(rows, key=lambda r: (r.tool != "per-packet", abs(r.block_bytes - _PACKET_BYTES)))
        rows = [r for r in rows if (r.tool, r.block_bytes) == (like.tool, like.block_bytes)]
        best, *others = sorted(rows, key=lambda row: -(row.share_of_aes or 0))
        unit_name = "MB/s" if speed.is_throughput else speed.unit
        text = f"With cpu={cpu}, {best.cipher} encrypts blocks of {best.block_bytes:,} bytes at "
        text += f"{number(best.median)} {unit_name}"
        if others and _overlap(best, others[0]):
            text += f", and {others[0].cipher} is not clearly slower"
        elif others:
            gain = (best.share_of_aes or 0) / (others[0].share_of_aes or 1) - 1
            by = f"{gain:.0%} faster than" if gain < 1 else f"{1 + gain:.1f} times as fast as"
            text += f", which is {by} the next best, {others[0].cipher}"
        yield f"{text}."


def _overlap(one: SpeedRow, other: SpeedRow) -> bool:
    """Tells whether two rows' intervals overlap, as they do if either row has none."""
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return True
    return one.low <= other.high and other.low <= one.high


def write_speed(folder: Path, speed: Speed) -> Report:
    tools = {row.tool for row in speed.rows}
    caption = Caption(
        "A tunnel spends most of its time outside the cipher, so it gains far less than these "
        "figures suggest."
    )
    ends = {f"cpu={cpu}": end for cpu, end in speed.cpus.items()}
    report = Report(
        "How fast are the ciphers alone?",
        speed.started_at,
        failure_of(speed.status, speed.error),
        answer=list(_answer(speed)),
        facts=[(name, f"{hardware(end)}; {end.crypto_library}") for name, end in ends.items()],
        cautions=speed.warnings,
        sections=[
            Section("", [caption]),
            *_measured(speed),
            _through_a_tunnel(speed),
            *([_beside_devices(speed)] if "openssl" in tools else []),
            *([_published_for_boringssl()] if "boringssl" in tools else []),
        ],
        what_ran=what_ran({name: [end] for name, end in ends.items()}),
        commands=[speed.command],
    )
    return save_report(folder, report)
