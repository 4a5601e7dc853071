"""Are the lab's short windows true on slow links, and in both directions at once?"""

import json
from collections.abc import Iterator

from bench.figure import Figure
from bench.rig import ovpnlab, quiet_session
from lab.measuring.trial import launched
from lab.topology.link import Link
from scenarios.parse import parse_scenario

_BY_HAND_SECONDS = 30


def _transfer_by_hand(link_mbps: float) -> float:
    """Plain iperf3 through the lab's tunnel, by its receiver's own total."""
    with (
        quiet_session() as session,
        launched(session, parse_scenario({"link_mbps": link_mbps}), {}) as testbed,
    ):
        testbed.tunnel.await_ready()
        client, server = testbed.topology.nodes
        address = testbed.tunnel.entrance(server).address
        with server.machine.spawn(["iperf3", "-s", "-1"], server.netns) as listener:
            listener.wait(0.5)
            command = ["iperf3", "-c", address, "-C", "cubic", "-J", "-t", str(_BY_HAND_SECONDS)]
            said = client.machine.attempt(command, 3 * _BY_HAND_SECONDS, client.netns).stdout
    return float(json.loads(said)["end"]["sum_received"]["bits_per_second"] / 1e6)


def slow_links() -> Iterator[Figure]:
    for link_mbps in (1, 5, 50):
        ours = ovpnlab(f"run --link-mbps {link_mbps}")["throughput_mbps"]["median"]
        theirs = _transfer_by_hand(link_mbps)
        name = f"{link_mbps} Mbit/s: a default run / 30 s by hand ({ours:.3g} and {theirs:.3g})"
        yield Figure(name, ours / theirs, None, 0.95, 1.05)


def queues() -> Iterator[Figure]:
    """A call waits in the line's queue, and nowhere else."""
    for flags in (
        f"--tunnel {t} --link-mbps {n}" for t in ("openvpn", "none") for n in (5, 50, 150)
    ):
        result = ovpnlab(f"run {flags} --repeats 1 --trace off")
        link = Link.of(parse_scenario({"link_mbps": result["scenario"]["link_mbps"]}))
        share = result["call"]["loaded"]["p50_ms"] / (1000 * link.queue_seconds)
        yield Figure(f"{flags}: a call's median round trip / the queue", share, None, 0.5, 1.1)


def lossy_against_direct() -> Iterator[Figure]:
    """BBR ignores this much loss, so it would show any work that the relay spares the ends."""
    for congestion in ("cubic", "bbr"):
        found = ovpnlab(f"compare --vary link_loss_percent=0,1 --congestion {congestion}")
        direct, lossy = (arm["throughput_mbps"]["median"] for arm in found["arms"])
        yield Figure(f"{congestion}: 1% loss / a direct link", lossy / direct, at_most=1.05)


def both_directions() -> Iterator[Figure]:
    for streams in (1, 16, 64):
        trials = ovpnlab(f"run --direction both --streams {streams} --trace off")["trials"]
        for place, direction in enumerate(("up", "down")):
            flows = [trial["slice"]["flows"][place] for trial in trials]
            ours, theirs = (
                sum(flow[key] for flow in flows) / len(flows) for key in ("mbps", "iperf3_mbps")
            )
            name = f"{streams} streams, {direction}: the lab / iperf3 ({ours:.0f} and {theirs:.0f})"
            yield Figure(name, ours / theirs, None, 0.97, 1.03)
