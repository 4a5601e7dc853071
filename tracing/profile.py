"""A profile: where one end's CPU time went, in shares, per packet and per core."""

import math
from collections import Counter
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tracing.classification import classify, implementation
from tracing.classification.implementation import Implementation
from tracing.classification.rules import BYSTANDERS, CATEGORIES, CRYPTO_PARTS, IN_THE_CIPHER
from tracing.tally import Tally

# With fewer, a share's 95% interval is wider than 10 points either way.
FEWEST_SAMPLES = 100

Unit = Literal["ns", "instructions"]


class Profile(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    samples: int = Field(description="Samples of the tunnel's work at this end")
    lost_samples: int = Field(description="Ticks on any core that the sampler could not keep")
    whole_stack_share: float | None = Field(
        description="Of OpenVPN's samples, those whose user stack reaches the entry point"
    )
    unwind_failures: dict[str, int] = Field(description="The other samples, by reason")
    window_seconds: float
    sample_hz: float
    cpu_seconds: float = Field(description="The tunnel's CPU time at this end")
    cores: dict[str, dict[str, float]] = Field(
        description="Seconds by category on each core; the other end's time is under `other`"
    )
    unknown: str | None = Field(default=None, description="Why the shares are null, if they are")
    shares: dict[str, float] | None = Field(
        default=None, description="Of the tunnel's CPU time here"
    )
    share_error: dict[str, float] | None = Field(default=None, description="95% sampling error")
    crypto_share: float | None = None
    crypto_parts: dict[str, float] | None = Field(
        default=None, description="They add up to crypto_share"
    )
    packets: int | None = Field(default=None, description="Read from and written to the tun device")
    packets_per_second: float | None = None
    per_packet: dict[str, float] | None = None
    per_packet_error: dict[str, float] | None = Field(
        default=None, description="95% sampling error"
    )
    crypto_per_packet: dict[str, float] | None = None
    per_packet_unit: Unit = "ns"
    other_task_share: float | None = Field(
        default=None, description="The share that ran in other tasks' time: softirqs and offload"
    )
    peer_receive_share: float | None = Field(
        default=None,
        description="The share that is the peer's receive path, run inside this end's sends",
    )
    implementation: Implementation | None = None
    sampler_cpu_seconds: float
    sampler_peak_bytes: int

    @property
    def total_per_packet(self) -> float | None:
        return sum(self.per_packet.values()) if self.per_packet else None


def sampling_error(hits: int, samples: int) -> float:
    """The longer side of Wilson's 95% interval, which is not 0 for a share of 0."""
    z = 1.959964
    share, weight = hits / samples, z * z / samples
    centre = (share + weight / 2) / (1 + weight)
    return abs(centre - share) + z * math.sqrt(
        share * (1 - share) / samples + weight / samples / 4
    ) / (1 + weight)


def build_profile(tally: Tally, packets_per_second: float | None) -> Profile:
    counts, tick_seconds = tally.counts, tally.counts.period_ns / 1e9
    labels: Counter[str] = Counter()
    cipher_leaves: Counter[str] = Counter()
    by_core = {core: Counter(rest) for core, rest in counts.bystanders.items()}
    in_other_tasks = peer_receive = 0
    for (core, frames), ticks in tally.stacks.items():
        label = classify.label_of(frames)
        labels[label] += ticks
        by_core.setdefault(core, Counter())[
            "openvpn" if counts.blind else classify.category_of(label)
        ] += ticks
        in_other_tasks += ticks * (frames[0] != "openvpn")
        peer_receive += ticks * classify.is_peer_receive(frames)
        if label in IN_THE_CIPHER:
            cipher_leaves[frames[-1]] += ticks

    samples, unwound, window = labels.total(), counts.unwinding.total(), counts.window_ns / 1e9
    profile = Profile(
        samples=samples,
        lost_samples=counts.lost,
        whole_stack_share=counts.unwinding["whole"] / unwound if unwound else None,
        unwind_failures={why: n for why, n in counts.unwinding.most_common() if why != "whole"},
        window_seconds=window,
        sample_hz=1 / tick_seconds,
        cpu_seconds=samples * tick_seconds,
        cores={
            str(core): {name: ticks[name] * tick_seconds for name in (*CATEGORIES, *BYSTANDERS)}
            for core, ticks in sorted(by_core.items())
        },
        packets=None if packets_per_second is None else round(packets_per_second * window),
        packets_per_second=packets_per_second,
        per_packet_unit="ns" if counts.instructions is None else "instructions",
        sampler_cpu_seconds=counts.sampler_cpu_ns / 1e9,
        sampler_peak_bytes=counts.sampler_peak_bytes,
        unknown=counts.blind,
    )
    if samples < FEWEST_SAMPLES:
        profile.unknown = f"too few samples: {samples}, where shares need {FEWEST_SAMPLES}"
    if profile.unknown:
        return profile

    hits = {
        category: sum(n for label, n in labels.items() if classify.category_of(label) == category)
        for category in CATEGORIES
    }
    labels["crypto/other"] = labels["crypto"]
    profile.shares = {category: n / samples for category, n in hits.items()}
    profile.share_error = {category: sampling_error(n, samples) for category, n in hits.items()}
    profile.crypto_share = profile.shares["crypto"]
    profile.crypto_parts = {part: labels[f"crypto/{part}"] / samples for part in CRYPTO_PARTS}
    profile.other_task_share = in_other_tasks / samples
    profile.peer_receive_share = peer_receive / samples
    hottest = max(cipher_leaves, key=cipher_leaves.__getitem__, default=None)
    profile.implementation = implementation.judge(counts.cipher_code, hottest)
    if profile.packets:
        cost = (counts.instructions or samples * counts.period_ns) / profile.packets
        profile.per_packet, profile.per_packet_error, profile.crypto_per_packet = (
            {name: share * cost for name, share in shares.items()}
            for shares in (profile.shares, profile.share_error, profile.crypto_parts)
        )
    return profile
