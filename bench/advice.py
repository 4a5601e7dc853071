"""Does `advise` find faults that were planted, leave a good config alone, and keep its promise?"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.figure import Figure
from bench.rig import DATA, ovpnlab, quiet_session
from lab.commands.compare import CompareSettings, compare
from scenarios.arms import Arm
from scenarios.config import read_configs
from scenarios.parse import complete, parse_values

_SERVER = "dev tun\nserver 10.77.0.0 255.255.255.0\ntopology subnet\n"
_CLIENT = "client\ndev tun\nremote vpn.example.invalid 1194\n"
_LINE = "--link-mbps 50 --link-delay-ms 20"
_LOSSY_LINE = f"{_LINE} --link-loss-percent 0.5"
_NARROW_PATH = "--link-mbps 50 --link-mtu 1400 --link-fragments drop"
_TCP = "proto tcp\n"
_SMALL_BUFFERS = f"{_TCP}sndbuf 65536\nrcvbuf 65536\n"
_SCRIPT = "auth-user-pass-verify /usr/local/bin/ask via-file\n"

# The lines at the server and at the client, the flags, and what should come first.
_FAULTS: dict[str, tuple[str, str, str, list[str]]] = {
    "small buffers at 40 ms": (_SMALL_BUFFERS, _SMALL_BUFFERS, _LINE, ["TCP's own buffers", "UDP"]),
    "dropped fragments": ("", "", _NARROW_PATH, ["Packets that fit the link"]),
    "a blocking login": (_SCRIPT, "", _LINE, ["A deferred login script"]),
    "hidden AES": ("", "", "--cpu like-kvm64", ["CHACHA20-POLY1305"]),
    "TCP with loss": (_TCP, _TCP, _LOSSY_LINE, ["UDP"]),
}
_TUNED = "fast-io\n"
_BUDGET_SECONDS = 270
_OFFICE_KEYS = {"cpu": "like-kvm64", "line": "cable"}


def _advised(server: str, client: str, flags: str, limit_seconds: float = _BUDGET_SECONDS) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "server.conf"), Path(folder, "client.ovpn")
        for path, text in zip(paths, (_SERVER + server, _CLIENT + client), strict=True):
            path.write_text(text)
        return ovpnlab(f"advise --budget {limit_seconds} {flags}", *paths)


def _recommended(advised: Any) -> list[str]:
    return [a["title"] for a in advised["advice"] if a["recommended"] and not a["together"]]


def planted_faults() -> Iterator[Figure]:
    for name, (server, client, flags, cures) in _FAULTS.items():
        titles = _recommended(_advised(server, client, flags))
        yield Figure(
            f"{name}: {'; '.join(titles)}", bool(titles) and titles[0] in cures, at_least=1
        )


def good_configs() -> Iterator[Figure]:
    for name, flags in (("a perfect wire", ""), ("a line", "--line cable")):
        titles = _recommended(_advised(_TUNED, _TUNED, flags))
        yield Figure(f"changes advised on {name} {'; '.join(titles)}", len(titles), at_most=0)


def _with_diff(path: Path, diffs: Any, folder: Path) -> Path:
    """As a person would apply it: by the text of its lines alone."""
    lines = path.read_text().splitlines()
    for own in (each for each in diffs if each["file"] == path.name):
        lines = [line for line in lines if line not in own["remove"]] + own["add"]
    (folder / path.name).write_text("\n".join(lines))
    return folder / path.name


def office() -> Iterator[Figure]:
    paths = [DATA / "configs" / name for name in ("office-server.conf", "office-client.ovpn")]
    began, flags = time.monotonic(), (f"--{key}={value}" for key, value in _OFFICE_KEYS.items())
    advised = ovpnlab("advise", *paths, *flags)
    minutes = (time.monotonic() - began) / 60
    yield Figure(f"minutes to: {'; '.join(_recommended(advised))}", minutes, at_most=5)
    proved = sum(proof["connected"] for proof in advised["proofs"])
    yield Figure("proofs that connect", proved, at_least=max(len(advised["proofs"]), 1))
    keys = parse_values({**_OFFICE_KEYS, "direction": "down", "duration": 1}.items())
    with tempfile.TemporaryDirectory() as name, quiet_session() as session:
        edited = [_with_diff(path, advised["diff"], Path(name)) for path in paths]
        arms = [
            Arm(title, complete(read_configs(files).values | keys))
            for title, files in (("before", paths), ("after", edited))
        ]
        settings = CompareSettings(90, uses_given_duration=True, stops_early=False)
        after = compare(session, arms, Path(name, "out"), settings).comparison.arms[1]
    for key in ("ratio", "cpu_ratio"):
        real, promised = getattr(after, key), advised["promise"][key]
        name = f"{key} with the diff applied; promised {promised['estimate']:.3f}"
        yield Figure(name, real.estimate, (real.low, real.high), promised["low"], promised["high"])


def legacy() -> Iterator[Figure]:
    began = time.monotonic()
    config = DATA / "configs" / "legacy-static.conf"
    ratio = ovpnlab("advise --change both", config)["promise"]["ratio"]
    yield Figure("BF-CBC, static key, TCP: minutes", (time.monotonic() - began) / 60, at_most=5)
    yield Figure("the plan", ratio["estimate"], (ratio["low"], ratio["high"]), at_least=1.5)


def time_limits() -> Iterator[Figure]:
    for line, limit in (("none", 20), ("cable", 20), ("dsl", 60), ("lte", 38), ("satellite", 20)):
        began = time.monotonic()
        _advised(_SMALL_BUFFERS, _SMALL_BUFFERS, f"--line {line}", limit)
        name = f"seconds on the line {line}, with a time limit of {limit}"
        yield Figure(name, time.monotonic() - began, at_most=1.1 * limit)
