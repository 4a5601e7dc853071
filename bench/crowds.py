"""Many clients: what they cost the lab, and whether a server's limit is estimated rightly."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from analysis.formats.result import Result
from analysis.judgements.capacity import load_of
from analysis.statistics.saturation import extrapolate
from bench import planted
from bench.figure import Figure
from bench.rig import flowing, ovpnlab, quiet_session, seconds_and_megabytes
from lab.errors import MeasurementFailed
from lab.machines import memory
from lab.topology.crowd import BYTES_PER_CLIENT

_CIPHERS = ("AES-256-GCM", "CHACHA20-POLY1305", "AES-256-CBC")
_SLOWED_BY_NS = 20_000
_MOST_BUSY = 0.6
# Each client takes about a twentieth of the limit. A flood would fill the clients' core too.
_CLIENTS_AT_THE_LIMIT, _CLIENTS_THAT_FILL = 20, 25
_CLIENTS_OF_THE_STEPS = (3, 7, 10)
_ROUNDS = 3
_DELAY_MS = 300


def _until_traffic(clients: int) -> tuple[float, float]:
    """Seconds until all carry traffic, and the machine's memory that each then takes."""
    with quiet_session() as session:
        machine = session.this_machine()
        spare, start = memory.available_bytes(machine), time.monotonic()
        with flowing(session, clients=clients, client_mbps=0.1):
            return time.monotonic() - start, (spare - memory.available_bytes(machine)) / clients


def _megabytes(clients: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        flags = f"run --clients {clients} --client-mbps 1 --repeats 1 --out".split()
        return seconds_and_megabytes(*flags, out)[1]


def many_clients() -> Iterator[Figure]:
    _until_traffic(2)  # the libraries load
    few, (many, each_bytes) = _until_traffic(20)[0], _until_traffic(200)
    yield Figure("seconds until 200 clients carry traffic", many, at_most=30)
    yield Figure(f"that / the {few:.1f} s of 20 clients", many / few, at_most=12)
    name = f"the machine's memory for a client, {each_bytes / 2**20:.1f} MiB / what the lab allows"
    yield Figure(name, each_bytes / BYTES_PER_CLIENT, at_most=1)
    small, large = _megabytes(20), _megabytes(200)
    name = f"the controller's memory at 200 clients / at 20 ({large:.0f} and {small:.0f} MB)"
    yield Figure(name, large / small, at_most=12)
    result = ovpnlab("run --clients 1000 --client-mbps 0.1 --repeats 1")
    name = (
        f"of 1,000 clients, connected in {result['crowd']['connect_seconds']:.0f} s: with traffic"
    )
    yield Figure(name, sum(flow["mbps"] > 0 for flow in result["flows"]), at_least=1000)


def _run(flags: str, program: Path) -> Result:
    words = f"run --repeats 1 --duration 2 {flags} --server-openvpn"
    return Result.model_validate_json(json.dumps(ovpnlab(words, program)))


def _estimate_against_saturation(flags: str, program: Path) -> Figure:
    """The steps and the saturated runs take turns, since the machine's speed drifts."""
    first = load_of(_run(f"{flags} --clients 8 --client-mbps 10", program).trials[0])
    paced = f"{flags} --client-mbps {first.mbps / first.busy / _CLIENTS_AT_THE_LIMIT:.2f} --clients"
    full_mbps, loads = [], []
    for _ in range(_ROUNDS):
        if (full := _run(f"{paced} {_CLIENTS_THAT_FILL}", program)).bottleneck == "server-cpu":
            full_mbps += full.speeds
        for clients in _CLIENTS_OF_THE_STEPS:
            trials = _run(f"{paced} {clients}", program).trials
            loads += [load for trial in trials if (load := load_of(trial)).busy < _MOST_BUSY]
    if not full_mbps:
        raise MeasurementFailed(f"The server was never full. {full.bottleneck_evidence}")
    limit, true = extrapolate(loads), statistics.median(full_mbps)
    assert limit
    interval = (limit.low / true, limit.high / true) if limit.low and limit.high else None
    name = f"{' '.join(flags.split()[1::2])}: estimated / {true:.0f} Mbit/s"
    most = max(load.busy for load in loads)
    return Figure(f"{name}, from {most:.0%} busy", limit.estimate / true, interval, 0.85, 1.15)


def server_limit() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        program = planted.openvpn_with(Path(folder), _SLOWED_BY_NS)
        for cipher in _CIPHERS:
            for direction in ("down", "up"):
                flags = f"--cipher {cipher} --direction {direction}"
                yield _estimate_against_saturation(flags, program)


def _with_logins(hook: str) -> Any:
    flags = f"--logins-per-second 1 --login-delay-ms {_DELAY_MS} --login-hook {hook}"
    return ovpnlab(f"run --clients 4 --client-mbps 2 --repeats 2 {flags}")["call"]["loaded"]


def slow_logins() -> Iterator[Figure]:
    name = f"a call's p99 / the {_DELAY_MS} ms of a login"
    yield Figure(
        f"{name}, blocking", _with_logins("blocking")["p99_ms"] / _DELAY_MS, None, 0.85, 1.15
    )
    yield Figure(f"{name}, deferred", _with_logins("deferred")["p99_ms"] / _DELAY_MS, at_most=0.1)
