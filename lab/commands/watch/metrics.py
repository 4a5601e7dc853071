"""Keeps the Prometheus metrics of the watched servers. No user's name is among them."""

import time
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    disable_created_metrics,
    start_http_server,
    write_to_textfile,
)

from analysis.formats.causes import TITLES
from analysis.formats.process_profile import ProcessProfile
from scenarios.errors import InvalidInput
from tracing.classification.rules import CATEGORIES

_UNKNOWN_CATEGORY = "unknown"  # An interval had too few samples to tell.
_MOST_FORMER_SERVERS = 64


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        self._servers: dict[str, None] = {}  # those that have metrics, the last seen last
        self._by_server: list[Counter | Gauge] = []

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            made = Counter(f"ovpnlab_{name}", meaning, ["server", *labels], registry=registry)
            self._by_server.append(made)
            return made

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            made = Gauge(f"ovpnlab_{name}", meaning, ["server", *labels], registry=registry)
            self._by_server.append(made)
            return made

        self._observed = counter("observed_seconds", "The time that the other counters cover.")
        self._cpu = counter("cpu_seconds", "The tunnel's CPU time.", "category")
        self._packets = counter("packets", "Packets from (in) and to (out) its peers.", "direction")
        self._bytes = counter("bytes", "Their bytes, without the tunnel's headers.", "direction")
        self._drops = counter("dropped_packets", "Dropped before OpenVPN read them.", "place")
        self._fragments = counter("fragmented_packets", "Split into IP fragments.", "direction")
        self._blocked = counter("blocked_seconds", "Time spent waiting for a script or a file.")
        self._waiting = counter("waiting_seconds", "Time spent waiting for a core.")
        self._busy = gauge("busy_ratio", "How full its core was in the last interval.")
        self._cause = gauge("cause", "1 if the last interval showed this cause.", "code")
        self._up = gauge("server_up", "1 if the server ran in the last interval.")
        self._updated = Gauge(
            "ovpnlab_last_interval_timestamp_seconds",
            "When a server was last judged.",
            registry=registry,
        )

    def _add(self, name: str, profile: ProcessProfile) -> None:
        load = profile.load
        assert load
        self._observed.labels(name).inc(load.seconds)
        shares = profile.shares or {_UNKNOWN_CATEGORY: 1}
        for category in (*CATEGORIES, _UNKNOWN_CATEGORY):
            seconds = shares.get(category, 0) * load.cpu_share * load.seconds
            self._cpu.labels(name, category).inc(seconds)
        for metric, counts in (
            (self._packets, {"in": load.packets_in, "out": load.packets_out}),
            (self._bytes, {"in": load.bytes_in, "out": load.bytes_out}),
            (self._drops, {"socket": load.socket_drops, "tun": load.tun_drops}),
            (self._fragments, {"in": load.fragmented_in, "out": load.fragmented_out}),
        ):
            for label, count in counts.items():
                if count is not None:
                    metric.labels(name, label).inc(count)
        self._blocked.labels(name).inc(load.blocked_share * load.seconds)
        self._waiting.labels(name).inc((load.waiting_share or 0) * load.seconds)

    def update(self, profiles: dict[str, ProcessProfile]) -> None:
        """Adds one interval. `profiles` has the servers that ran in it, by name."""
        for name, profile in profiles.items():
            self._add(name, profile)
            self._servers.pop(name, None)
            self._servers[name] = None
        # Containers come and go under new names, so the servers that ended longest ago are dropped.
        for name in list(self._servers)[: -len(profiles) - _MOST_FORMER_SERVERS]:
            del self._servers[name]
            for metric in self._by_server:
                metric.remove_by_labels({"server": name})
        for name in self._servers:
            running = profiles.get(name)
            codes = {cause.code for cause in running.causes} if running else set()
            self._up.labels(name).set(bool(running))
            self._busy.labels(name).set(running.load.busy_share if running and running.load else 0)
            for code in TITLES:
                self._cause.labels(name, code).set(code in codes)
        if profiles:
            self._updated.set(time.time())

    def serve(self, address: str, port: int) -> None:
        try:
            start_http_server(port, address, self._registry)
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", error)
            raise InvalidInput(
                f"Cannot listen on {address}, port {port}: {why}. Choose another --listen."
            ) from None

    def write(self, path: Path) -> None:
        """Replaces the file in one step, so that node_exporter never reads a part of it."""
        write_to_textfile(str(path), self._registry)


def check_textfile(path: Path) -> None:
    """Raises InvalidInput unless the file is absent, or holds the metrics of an earlier watch."""
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise InvalidInput(f"{path} is not a plain file. Choose another --textfile.")
        if path.exists():
            with path.open("rb") as file:
                start = file.read(20)
            if start and not start.startswith(b"# HELP ovpnlab_"):
                raise InvalidInput(
                    f"{path} is not a file that the lab wrote, so the lab does not replace it. "
                    "Choose another --textfile."
                )
        elif not path.parent.is_dir():
            raise InvalidInput(f"{path.parent} is not a folder. Choose another --textfile.")
    except OSError as error:
        raise InvalidInput(f"Cannot use {path}: {error.strerror}.") from None
