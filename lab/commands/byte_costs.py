"""Measures what a small and a large packet cost a server, as it is and with some changes."""

import operator
import statistics
from pathlib import Path

from analysis.formats.result import End, Result
from analysis.judgements.capacity.costs import SMALL_BYTES, ByteCosts
from lab.commands.compare import CompareSettings, compare
from lab.controller.progress import Progress
from lab.runners.session import Session
from scenarios import ciphers
from scenarios.arms import Arm
from scenarios.configs.versions import has_no_effect, running_version
from scenarios.errors import InvalidInput
from scenarios.parse import complete
from scenarios.scenario import KEYS, Scenario
from scenarios.traffic import TRAFFIC

SECONDS = 10
_TURN_SECONDS = 0.1


def _in_lockstep(scenario: Scenario, **changes: object) -> Scenario:
    """Returns the same server with one client beside it, on a plain link."""
    dropped = {name for name, key in KEYS.items() if key.shapes_link and name != "link_mtu"}
    dropped |= {name for name, key in KEYS.items() if key.group in ("Users", "Traffic")}
    dropped |= {"client_host", "client_hosts", "client_arch", "client_cpu", "cores_per_end"}
    kept = {name: getattr(scenario, name) for name in KEYS.keys() - dropped}
    kept |= {"traffic": "lockstep", "direction": "both", "trace": "off", "duration": _TURN_SECONDS}
    return complete(kept | changes)


def _changes(scenario: Scenario, server: End) -> dict[str, dict[str, object]]:
    """Returns the keys of each change that is worth trying. None of them shortens the key."""
    found: dict[str, dict[str, object]] = {}
    ignores_it = has_no_effect("fast-io", running_version(server.openvpn_version or ""))
    has_it = "fast-io" in scenario.end("server").directives
    if scenario.proto == "udp" and not (has_it or ignores_it):
        options = *scenario.server_openvpn_option, "fast-io"
        found["adding `fast-io`"] = {"server_openvpn_option": options}
    best = "AES-256-GCM" if server.aes_hardware else "CHACHA20-POLY1305"
    if scenario.cipher not in (best, ciphers.NONE) and scenario.keying == "tls":
        found[f"the cipher {best}"] = {"cipher": best}
    return found


def measure(session: Session, step: Result, scenario: Scenario, folder: Path) -> ByteCosts | None:
    """Returns None where lock-step turns cannot run, as with DCO. `step` is a measured one."""
    large = min(scenario.inner_mtu, Scenario.tun_mtu) - (TRAFFIC["lockstep"].spare_bytes or 0)
    changes = {"as it is": {}, **_changes(scenario, step.known_ends["server"])}
    try:
        arms = [
            Arm(f"{name}, {size} bytes", _in_lockstep(scenario, **keys, packet_bytes=size))
            for name, keys in changes.items()
            for size in (SMALL_BYTES, large)
        ]
    except InvalidInput:
        return None
    settings = CompareSettings(SECONDS, uses_given_duration=True, stops_early=False, metric="cost")
    progress, session.progress = session.progress, Progress(quiet=True)
    try:
        with progress.step("Measuring the cost of a byte"):
            compared = compare(session, arms, folder, settings)
    finally:
        session.progress = progress
    if isinstance(compared.deferred.failure, KeyboardInterrupt):
        compared.deferred.raise_failure()
    ends = [each.result.ends["server"] for each in compared.summaries]
    trials = [end.cost_ns_per_packet.trials for end in ends if end and end.cost_ns_per_packet]
    if len(trials) < len(arms):
        return None
    # The machine's speed changes from start to start, so each figure is taken within its start.
    level = statistics.median(trials[0])
    times = [level * statistics.median(map(operator.truediv, own, trials[0])) for own in trials]
    as_it_is, *others = zip(times[::2], times[1::2], strict=True)
    return ByteCosts(large, as_it_is, dict(zip(list(changes)[1:], others, strict=True)))
