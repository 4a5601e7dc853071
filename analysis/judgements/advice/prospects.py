"""Estimates from the trials so far how promising the untried changes are.

In every function, `results` has one result for each direction of the traffic that is judged.

A candidate's `saves` lists the categories of CPU time that it can reduce, such as `crypto`. Its
`cures` lists the causes of a bottleneck that it can remove, such as a full socket buffer. An end's
`load` is its counters, summed over the trials.
"""

from collections.abc import Sequence

from analysis.formats.result import Result
from scenarios.advice.setup import Candidate, FirstTrialFacts

_BUFFER_LIMITS = ("net.core.rmem_max", "net.core.wmem_max")
# A change that can save less than this share of the CPU time is not tried.
_MIN_SAVING_SHARE = 0.02
# Fragmentation matters if the IP fragments exceed this share of the tunnel's packets.
_MIN_FRAGMENT_SHARE = 0.05
# A change whose saving is unknown is ranked as if it saved this share, which puts it after the
# large savings and before the small ones.
_UNKNOWN_SAVING_SHARE = 0.1


def _has_many_fragments(result: Result) -> bool:
    packets = max(end.load.tun_packets if end.load else 0 for end in result.known_ends.values())
    return result.ip_fragments > _MIN_FRAGMENT_SHARE * packets


def first_trial_facts(results: Sequence[Result]) -> FirstTrialFacts:
    """Returns the facts about the machines and the traffic that only a trial can show."""
    ends = results[0].known_ends
    limits = [end.machine.buffer_limits.get(n) for end in ends.values() for n in _BUFFER_LIMITS]
    server, speed = ends["server"].load, results[0].throughput_mbps
    # Dividing the throughput by the share of a core that the server used gives what one process
    # would carry on a full core.
    cores = server and (server.openvpn_cpu_seconds or 0) / server.seconds
    return FirstTrialFacts(
        core_count=ends["server"].machine.core_count,
        process_mbps=speed.median / cores if speed and cores else None,
        without_aes=tuple(role for role, end in ends.items() if not end.aes_hardware),
        largest_buffer_bytes=min(filter(None, limits), default=None),
        fragments=any(map(_has_many_fragments, results)),
    )


def fills_the_link(result: Result) -> bool:
    return result.cause == "rate"


def _possible_saving(candidate: Candidate, results: Sequence[Result]) -> float | None:
    """Returns the share of CPU time that a change could save, at the end where that is largest.

    Returns None unless every end's share is known for each category that the change affects.
    """
    if any(result.doubt_about("crypto") or result.doubt_about("cpu") for result in results):
        return None
    ends = [end for result in results for end in result.known_ends.values()]
    known = [(end.profile and end.profile.shares) or {} for end in ends]
    if not (candidate.saves and known and all(set(candidate.saves) <= set(s) for s in known)):
        return None
    return max(sum(shares[name] for name in candidate.saves) for shares in known)


def _cures(candidate: Candidate, results: Sequence[Result]) -> bool:
    """Tells whether the change removes the cause that limits one of the results."""
    return any(result.cause in candidate.cures for result in results)


def priority(candidate: Candidate, results: Sequence[Result]) -> float:
    """Returns a change's priority. A change with a higher value is tried sooner.

    A change gets the highest, 1, if it removes the present bottleneck or nothing is known of how it
    helps. Any other gets the share of CPU time that it could save.
    """
    if not results:
        return 0
    if _cures(candidate, results) or not (candidate.saves or candidate.cures):
        return 1
    return _possible_saving(candidate, results) or _UNKNOWN_SAVING_SHARE


def _dropped_nothing(result: Result, topic: str) -> bool:
    """Tells whether the counters prove that the tun queue, or the buffers, dropped no packet.

    The counters must have been read at both ends. A TCP socket has no such counter, and with DCO
    the packets pass through neither the socket nor the tun queue.
    """
    loads = [end.load for end in result.known_ends.values() if end.load]
    in_userspace = result.observed and result.observed.data_path == "userspace"
    if len(loads) < 2 or not in_userspace:
        return False
    if topic == "queue":
        return not any(load.tun_drops for load in loads)
    dropped = any(load.tun_drops or load.socket_drops or load.link_drops for load in loads)
    return result.scenario.proto == "udp" and not dropped


def why_futile(candidate: Candidate, results: Sequence[Result]) -> str | None:
    """Returns why a change cannot help and need not be measured, or None if it might help.

    `results` must come from exactly the set-up that the candidate would change.
    """
    if not results or candidate.fixes_weakness or _cures(candidate, results):
        return None
    share = _possible_saving(candidate, results)
    if share is not None and share < _MIN_SAVING_SHARE and not candidate.cures:
        return f"It could save {share:.1%} of the CPU time at most."
    # A change that only adds lines to enlarge a buffer or a queue cannot help if that never
    # overflowed while the link was full.
    room = {"buffers": "socket buffer", "queue": "tun queue"}.get(candidate.topic)
    had_room = all(fills_the_link(r) and _dropped_nothing(r, candidate.topic) for r in results)
    if room and candidate.adds and not candidate.removes and had_room:
        seconds = sum(trial.slice.seconds for result in results for trial in result.trials)
        return f"The link was full, and in {seconds:.1f} s neither end's {room} dropped a packet."
    return None
