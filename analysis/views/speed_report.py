"""Cipher benchmarks for a reader, beside the figures that others published."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType

from analysis.formats.speed import REFERENCE, Prediction, Speed, SpeedRow, Tool
from analysis.views import published, terminal
from analysis.views.markdown_report import MarkdownReport, what_ran
from analysis.views.report import write_page
from analysis.wording import hardware, number, sentence

Table = tuple[str, Sequence[str], list[Sequence[str]]]  # a title, headings and rows

_TITLES: dict[Tool, str] = {
    "openssl": "openssl speed -evp",
    "boringssl": "BoringSSL's speed, sealing",
    "per-packet": "Per packet: the calls that OpenVPN makes",
}
_OTHER = "CHACHA20-POLY1305"


def unit(speed: Speed, tool: Tool) -> tuple[str, float]:
    """Each tool's customary one, and its factor."""
    if speed.clock_row.gives_cost:
        return speed.clock_row.unit, 1
    name, factor = ("kB/s", 1000) if tool == "openssl" else ("MB/s", 1)
    return f"{name}, emulated" if speed.emulated_wall_clock else name, factor


def _texts(row: SpeedRow, factor: float) -> Sequence[str]:
    span = ""
    if row.low is not None and row.high is not None:
        span = f"{number(row.low * factor)} to {number(row.high * factor)}"
    share = "" if row.share_of_aes is None else f"{row.share_of_aes:.0%}"
    case = row.cpu, row.cipher, row.operation, str(row.block_bytes)
    figure = f"{'at least ' if row.is_lower_bound else ''}{number(row.median * factor)}"
    return *case, figure, span, share


def _measured(speed: Speed) -> Iterator[tuple[Table, list[SpeedRow]]]:
    for tool, title in _TITLES.items():
        if rows := [row for row in speed.rows if row.tool == tool]:
            name, factor = unit(speed, tool)
            headings = "CPU", "Cipher", "", "Bytes", name, "95% interval", "Of AES-256"
            yield (title, headings, [_texts(row, factor) for row in rows]), rows


def _prediction_texts(row: Prediction) -> Sequence[str]:
    figure = number(row.throughput_mbps or row.instructions_per_byte)
    kind = "predicted" if row.predicted else "measured"
    ratios = f"×{row.tunnel_ratio:.2f}", f"×{row.benchmark_ratio:.2f}"
    return row.cpu, row.cipher, f"{figure} {kind}", *ratios


def _beside_devices(speed: Speed) -> Table:
    devices: dict[tuple[str, str], dict[str, float]] = {}
    for row in published.figures("modern-crypto-iii"):
        aes = "with" if row["aes_hardware"] == "yes" else "no"
        name = f"{row['device']}, {row['system']}", f"{row['arch']}, {aes} AES"
        devices.setdefault(name, {})[row["cipher"]] = float(row["value"])
    here = "measured here in instructions" if speed.clock_row.gives_cost else "measured here"
    rows: list[Sequence[str]] = [
        (
            f"cpu={row.cpu}, {here}",
            f"{end.arch}, {'with' if end.aes_hardware else 'no'} AES",
            *(
                number(row.mb_per_s * 1000 / scale) if row.mb_per_s else ""
                for scale in (row.share_of_aes, 1)
            ),
            f"{row.share_of_aes:.0%}",
        )
        for row in speed.rows
        if (row.tool, row.cipher, row.block_bytes) == ("openssl", _OTHER, 1500) and row.share_of_aes
        for end in [speed.cpus[row.cpu]]
    ]
    rows += [
        (*name, number(kb[REFERENCE]), number(kb[_OTHER]), f"{kb[_OTHER] / kb[REFERENCE]:.0%}")
        for name, kb in devices.items()
    ]
    title = f"Beside figures published by others, in {published.SOURCES['modern-crypto-iii']}"
    return title, ("openssl speed, 1500 bytes", "", "AES kB/s", "ChaCha20 kB/s", "Of AES"), rows


def _others(speed: Speed) -> Iterator[Table]:
    if speed.predictions:
        name = sentence(speed.clock_row.unit)
        headings = "CPU", "Cipher", name, "Tunnel's ratio", "Benchmark's ratio"
        yield "Through a tunnel", headings, [_prediction_texts(row) for row in speed.predictions]
    if any(row.tool == "openssl" for row in speed.rows):
        yield _beside_devices(speed)


def _machines(speed: Speed) -> dict[str, str]:
    return {
        f"cpu={cpu}": f"{hardware(end)}; {end.crypto_library}" for cpu, end in speed.cpus.items()
    }


def write_speed(folder: Path, speed: Speed) -> None:
    others = list(_others(speed))
    if any(row.tool == "boringssl" for row in speed.rows):
        rows: list[Sequence[str]] = [
            (row["device"], row["cipher"], row["block_bytes"], row["value"])
            for row in published.figures("boringssl-groups")
        ]
        title = f"Published by others, in {published.SOURCES['boringssl-groups']}"
        others.append((title, ("BoringSSL's speed", "Cipher", "Bytes", "MB/s"), rows))
    measured = [(table, rows, unit(speed, rows[0].tool)[1]) for table, rows in _measured(speed)]
    write_page(
        folder, "speed.html", speed=speed, measured=measured, others=others, cpus=_machines(speed)
    )
    report = MarkdownReport("The ciphers alone", [speed.error, *speed.warnings])
    for table in (*(table for table, _, _ in measured), *others):
        report.add_table(*table)
    ran = what_ran({f"cpu={cpu}": [end] for cpu, end in speed.cpus.items()})
    report.save(folder, ran, [speed.command])


def show_speed(speed: Speed) -> RenderableType:
    tables = [*(table for table, _ in _measured(speed)), *_others(speed)]
    return Group(
        *(
            Group(terminal.heading(title), terminal.table(names, rows), "")
            for title, names, rows in tables
        ),
        terminal.facts(*_machines(speed).items(), *terminal.cautions(speed.warnings)),
    )
