"""Predictions for another cipher, against a simulated tunnel whose true speed is known."""

from dataclasses import dataclass, replace

import pytest

from analysis.formats import store
from analysis.formats.result import Estimate, Result
from analysis.judgements.prediction import predict
from bench.synthetic import STORED

MSS_BYTES, HEADER_BYTES = 1348, 52
ACKS_PER_PACKET = 0.5


@dataclass(frozen=True)
class Cipher:
    """The per-packet benchmark of a cipher. Decrypting costs twice as much for each byte."""

    ns_per_packet: float
    ns_per_byte: float

    def __call__(self, operation, size):
        return self.ns_per_packet + self.ns_per_byte * size * (2 if operation == "decrypt" else 1)


FAST, SLOW = Cipher(200, 0.3), Cipher(500, 4)


@dataclass(frozen=True)
class Tunnel:
    """The client sends. Every cost is for one data packet and its share of acknowledgements."""

    client_other_ns: float = 8000
    server_other_ns: float = 9000
    link_packets_per_second: float = float("inf")
    # Cold caches add this many times the cipher's cost for a tiny packet, encrypted and decrypted.
    cold_factor: float = 0

    def costs(self, cipher):
        full, ack = MSS_BYTES + HEADER_BYTES, HEADER_BYTES
        cold = self.cold_factor * (cipher("encrypt", ack) + cipher("decrypt", ack))
        client = cipher("encrypt", full) + ACKS_PER_PACKET * cipher("decrypt", ack) + cold
        server = cipher("decrypt", full) + ACKS_PER_PACKET * cipher("encrypt", ack) + cold
        return {
            "client": {"crypto": client, "openvpn": self.client_other_ns},
            "server": {"crypto": server, "openvpn": self.server_other_ns},
        }

    def packets_per_second(self, cipher):
        slower_end_ns = max(sum(costs.values()) for costs in self.costs(cipher).values())
        return min(1e9 / slower_end_ns, self.link_packets_per_second)

    def mbps(self, cipher):
        return self.packets_per_second(cipher) * MSS_BYTES * 8 / 1e6

    def cost_per_byte(self, cipher):
        return sum(sum(costs.values()) for costs in self.costs(cipher).values()) / MSS_BYTES

    def measured(self, cipher, name="AES-256-GCM"):
        """Returns a stored result with the figures that one second of this tunnel would give."""
        result, packets = (
            store.load(STORED / "result.json", Result),
            self.packets_per_second(cipher),
        )
        result.scenario = replace(result.scenario, cipher=name, cpu="host")
        result.throughput_mbps = estimate(self.mbps(cipher))
        result.bottleneck = "link" if packets == self.link_packets_per_second else "server-cpu"
        result.trials[-1].slice.mss_bytes = MSS_BYTES
        for role, costs in self.costs(cipher).items():
            end, busy_seconds = result.ends[role], packets * sum(costs.values()) / 1e9
            end.load.seconds, end.load.openvpn_cpu_seconds = 1, busy_seconds
            end.load.core_busy_seconds = {end.openvpn_core: busy_seconds}
            end.load.payload_bytes = packets * MSS_BYTES if role == "server" else 0
            end.load.tun_packets = packets * (1 + ACKS_PER_PACKET)
            end.profile.per_packet = {key: ns / (1 + ACKS_PER_PACKET) for key, ns in costs.items()}
        return result


def estimate(median):
    return Estimate(median=median, low=0.9 * median, high=1.2 * median, trials=[median])


TUNNELS = {
    "the server limits it": Tunnel(),
    "the client limits it": Tunnel(client_other_ns=30_000),
    "the limit moves to the other end": Tunnel(client_other_ns=12_000),
    "the caches are cold": Tunnel(cold_factor=1.5),
    "the link limits both ciphers": Tunnel(link_packets_per_second=20_000),
}


@pytest.mark.parametrize("case", TUNNELS)
@pytest.mark.parametrize(
    ("before", "after"), [(FAST, SLOW), (SLOW, FAST)], ids=["slower", "faster"]
)
def test_the_prediction_is_the_tunnels_true_speed(case, before, after):
    tunnel = TUNNELS[case]
    found = predict(tunnel.measured(before), "", "CHACHA20-POLY1305", "host", before, after)
    truth = tunnel.mbps(after)
    assert found.predicted and found.instructions_per_byte is None
    assert (found.low, found.throughput_mbps, found.high) == pytest.approx(
        (0.9 * truth, truth, 1.2 * truth)
    )
    assert found.tunnel_ratio == pytest.approx(truth / tunnel.mbps(before))
    assert found.benchmark_ratio == pytest.approx(620 / 6100 if after is SLOW else 6100 / 620)


def test_a_slow_cipher_moves_the_limit_from_the_link_to_the_cpu():
    tunnel = Tunnel(link_packets_per_second=70_000)
    result = tunnel.measured(FAST)
    found = predict(result, "", "AES-256-GCM", "noaes", FAST, SLOW)
    assert result.bottleneck == "link" and found.predicted and found.tunnel_ratio < 0.7
    assert found.throughput_mbps == pytest.approx(tunnel.mbps(SLOW))


def test_the_instructions_of_both_ends_add_up():
    tunnel = Tunnel(cold_factor=1.5)
    result = tunnel.measured(FAST)
    result.scenario = replace(result.scenario, runner="qemu", clock="instructions")
    result.throughput_mbps = None
    result.instructions_per_byte = estimate(tunnel.cost_per_byte(FAST))
    found = predict(result, "", "CHACHA20-POLY1305", "host", FAST, SLOW)
    assert found.instructions_per_byte == pytest.approx(tunnel.cost_per_byte(SLOW))
    assert found.throughput_mbps is None and found.tunnel_ratio < 1


@pytest.mark.parametrize(
    ("measured", "other", "payload_bytes"),
    [
        ("AES-256-GCM", "AES-256-CBC", MSS_BYTES - 37),
        ("AES-256-CBC", "AES-256-GCM", MSS_BYTES + 37),
        ("AES-256-GCM", "AES-256-GCM", MSS_BYTES),
    ],
)
def test_at_equal_cost_only_the_payload_of_a_packet_differs(measured, other, payload_bytes):
    found = predict(Tunnel().measured(FAST, measured), "", other, "host", FAST, FAST)
    assert found.tunnel_ratio == pytest.approx(payload_bytes / MSS_BYTES)
    assert found.predicted is (measured != other)
