"""Builds a profile, which says where one end's CPU time went: in shares, per packet and per
core.

A stack is the name of the running task, and then its frames from the root to the leaf. It is
`BROKEN` if unwinding did not reach the root. A label is a category of CPU time, such as `tun-io`,
or a part of one, such as `crypto/encrypt`. `BYSTANDERS` are the categories of a core's time that
are not the tunnel's: iperf3, other tasks and idle. In a tally's `counts`, `blind` says why missing
symbols hide the categories, `unwinding` counts the ticks by how unwinding ended, and `cipher_code`
counts those in the cipher by kind of instruction.
"""

import math
from collections import Counter, defaultdict
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tracing import accounting
from tracing.classification import classify, implementation, unseen_crypto
from tracing.classification.implementation import Implementation
from tracing.classification.rules import BYSTANDERS, CATEGORIES, CRYPTO_PARTS, IN_THE_CIPHER
from tracing.functions import Function, list_functions, named_share
from tracing.numbers import Amount, Count, Positive, Share
from tracing.source_lines import FunctionLines, lines_by_function
from tracing.stacks import BROKEN, ran_in_other_task
from tracing.tally import Tally

# With fewer samples, a share's 95% interval can be wider than 10 points either way.
FEWEST_SAMPLES = 100
# Shares are withheld if more of the stacks than this break before they show their category.
_MAX_UNCLASSIFIED_SHARE = 0.2

Unit = Literal["ns", "instructions"]


class Profile(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    samples: Count = Field(description="Samples of the tunnel's work at this end")
    lost_samples: Count = Field(description="Ticks on any core that the sampler could not keep")
    whole_stack_share: Share | None = Field(
        description="The share of the tunnel processes' samples whose user stack was fully unwound"
    )
    unwind_failures: dict[str, Count] = Field(
        description="The samples whose user stack was not fully unwound, by reason"
    )
    window_seconds: Positive
    sample_hz: Positive
    sampled_on: Literal["timer", "cycles"] = Field(
        default="timer", description="What triggered most of the samples on busy cores"
    )
    cycle_counter_share: Share = Field(
        default=0, description="The share of samples on busy cores that the cycle counter triggered"
    )
    cpu_seconds: Amount = Field(description="The tunnel's CPU time at this end")
    kernel_cpu_seconds: Amount | None = Field(
        default=None,
        description="The CPU time of the tunnel's processes, as the kernel counted it",
    )
    overstates_time: bool = Field(
        default=False,
        description="Whether sampled time far exceeds the kernel's count; no cost is given then",
    )
    cores: dict[str, dict[str, Amount]] = Field(
        description="Seconds by category on each core; the other end's time is under `other`"
    )
    unknown: str | None = Field(default=None, description="Why the shares are null, if they are")
    crypto_unseen: bool = Field(
        default=False, description="Whether the shares are null because the samples show no cipher"
    )
    shares: dict[str, Share] | None = Field(
        default=None, description="Each category's share of the tunnel's CPU time at this end"
    )
    share_error: dict[str, Amount] | None = Field(default=None, description="95% sampling error")
    crypto_share: Share | None = None
    crypto_parts: dict[str, Share] | None = Field(
        default=None, description="The share of each part of crypto; they add up to crypto_share"
    )
    packets: Count | None = Field(
        default=None, description="The packets read from and written to the tun device"
    )
    packets_per_second: Amount | None = None
    per_packet: dict[str, Amount] | None = None
    per_packet_error: dict[str, Amount] | None = Field(
        default=None, description="95% sampling error"
    )
    crypto_per_packet: dict[str, Amount] | None = None
    per_packet_unit: Unit = "ns"
    other_task_share: Share | None = Field(
        default=None, description="The share that ran in other tasks' time: softirqs and offload"
    )
    peer_receive_share: Share | None = Field(
        default=None,
        description="The share that is the peer's receive path, run on this end's cores",
    )
    implementation: Implementation | None = None
    functions: list[Function] = Field(
        default=[],
        description="Functions with 0.2% of the samples, or 1% with their callees; costliest first",
    )
    lines: dict[str, FunctionLines] = Field(
        default={}, description="By function, where there is debug information"
    )
    named_share: Share | None = Field(
        default=None,
        description="The share of the program's and crypto library's sampled frames with a name",
    )
    sampler_cpu_seconds: Amount
    sampler_peak_bytes: Count

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        """Refuses a stored profile whose tables contradict each other, so that reports can rely on
        them.

        The shares are all present or all absent, and so are the costs per packet.
        """
        if not self.cores or any(
            not BYSTANDERS.keys() <= core.keys() for core in self.cores.values()
        ):
            raise ValueError("its cores are missing, or lack their idle time")
        by_category = [self.shares, self.share_error]
        by_part = [self.crypto_parts]
        if any(
            t is not None for t in (self.per_packet, self.per_packet_error, self.crypto_per_packet)
        ):
            by_category += [self.per_packet, self.per_packet_error]
            by_part.append(self.crypto_per_packet)
        if all(table is None for table in (*by_category, *by_part, self.crypto_share)):
            return self
        if not self.samples or self.crypto_share is None or "crypto" not in (self.shares or ()):
            raise ValueError("it has shares, but no samples or no crypto share")
        if self.crypto_share != (self.shares or {})["crypto"]:
            raise ValueError("its two crypto shares differ")
        if any(set(table or ()) != set(self.shares or ()) for table in by_category):
            raise ValueError("its tables do not have the same categories")
        if any(not CRYPTO_PARTS.keys() <= set(table or ()) for table in by_part):
            raise ValueError("it lacks a part of crypto")
        return self

    @property
    def total_per_packet(self) -> float | None:
        return sum(self.per_packet.values()) if self.per_packet else None


def sampling_error(hits: int, samples: int) -> float:
    """Returns the 95% error of the share `hits / samples`. It is the longer side of Wilson's
    interval, which is above 0 even for a share of 0."""
    z = 1.959964
    share, weight = hits / samples, z * z / samples
    centre = (share + weight / 2) / (1 + weight)
    return abs(centre - share) + z * math.sqrt(
        share * (1 - share) / samples + weight / samples / 4
    ) / (1 + weight)


def _peer_receive_ticks(tally: Tally) -> float:
    """Returns how many of this end's ticks were spent receiving the peer's packets.

    A stack does not show whose packet is being received, so the receiving time is divided in the
    ratio of the link's packet counts. Without those counts, all receiving inside a send counts as
    the peer's.
    """
    own, peers = tally.counts.own_link_packets, tally.counts.peers_link_packets
    if not own + peers:
        return sum(n for (_, frames), n in tally.stacks.items() if classify.is_peer_receive(frames))
    receiving = sum(n for (_, frames), n in tally.stacks.items() if classify.receiving(frames))
    return receiving * peers / (own + peers)


def build_profile(tally: Tally, packets_per_second: float | None, encrypts: bool = True) -> Profile:
    """Turns a tally into a profile. If the shares cannot be trusted, they stay None and `unknown`
    says why.

    `encrypts` is false only for a tunnel that is known to have no cipher.
    """
    counts, tick_seconds = tally.counts, tally.counts.period_ns / 1e9
    labels: Counter[str] = Counter()
    cipher_leaves: Counter[str] = Counter()
    by_core: defaultdict[int, Counter[str]] = defaultdict(Counter)
    in_other_tasks = unclassified = 0
    for (core, frames), ticks in tally.stacks.items():
        label = classify.label_of(frames)
        labels[label] += ticks
        by_core[core][classify.category_of(label)] += ticks
        if ran_in_other_task(frames):
            in_other_tasks += ticks
        if label in ("openvpn", "crypto") and frames[1:2] == (BROKEN,):
            unclassified += ticks  # the missing callers could make it another category
        if label in IN_THE_CIPHER:
            cipher_leaves[frames[-1]] += ticks

    samples, unwound, window = labels.total(), counts.unwinding.total(), counts.window_ns / 1e9
    packets = None if packets_per_second is None else round(packets_per_second * window)
    hits = {category: sum(core[category] for core in by_core.values()) for category in CATEGORIES}
    shares = {category: n / max(samples, 1) for category, n in hits.items()}
    unknown, unseen = counts.blind, None
    if samples < FEWEST_SAMPLES:
        unknown = f"too few samples ({samples}; at least {FEWEST_SAMPLES} are needed)"
    elif encrypts and (unseen := unseen_crypto.why_unknown(shares, samples, packets)):
        unknown = unknown or unseen
    if not unknown and unclassified > _MAX_UNCLASSIFIED_SHARE * samples:
        unknown = (
            f"{unclassified / samples:.0%} of the stacks break before they show their category"
        )
    unknown = unknown or accounting.why_too_little_was_seen(tally)
    # The categories are not to be trusted, so each core shows all the tunnel's time under one.
    if counts.blind or unseen:
        by_core.update({core: Counter(openvpn=ticks.total()) for core, ticks in by_core.items()})
    for core, rest in counts.bystanders.items():
        by_core[core].update(rest)

    tunnel_ns = accounting.tunnel_ns(tally)
    on_counter = min(counts.by_counter / max(counts.busy_ticks, 1), 1)
    profile = Profile(
        samples=samples,
        lost_samples=counts.lost,
        whole_stack_share=counts.unwinding["whole"] / unwound if unwound else None,
        unwind_failures={why: n for why, n in counts.unwinding.most_common() if why != "whole"},
        window_seconds=window,
        sample_hz=1 / tick_seconds,
        sampled_on="cycles" if on_counter > 0.5 else "timer",
        cycle_counter_share=on_counter,
        cpu_seconds=tunnel_ns / 1e9,
        kernel_cpu_seconds=counts.kernel_ns and counts.kernel_ns / 1e9,
        overstates_time=accounting.overstates_time(tally),
        cores={
            str(core): {name: ticks[name] * tick_seconds for name in (*CATEGORIES, *BYSTANDERS)}
            for core, ticks in sorted(by_core.items())
        },
        packets=packets,
        packets_per_second=packets_per_second,
        per_packet_unit="ns" if counts.instructions is None else "instructions",
        sampler_cpu_seconds=counts.sampler_cpu_ns / 1e9,
        sampler_peak_bytes=counts.sampler_peak_bytes,
        unknown=unknown,
        crypto_unseen=bool(unseen),
        named_share=named_share(tally.stacks),
    )
    if unknown:
        return profile

    labels["crypto/other"] = labels["crypto"]
    profile.shares = shares
    profile.share_error = {category: sampling_error(n, samples) for category, n in hits.items()}
    profile.crypto_share = profile.shares["crypto"]
    profile.crypto_parts = {part: labels[f"crypto/{part}"] / samples for part in CRYPTO_PARTS}
    profile.other_task_share = in_other_tasks / samples
    profile.peer_receive_share = _peer_receive_ticks(tally) / samples
    hottest = max(cipher_leaves, key=cipher_leaves.__getitem__, default=None)
    profile.implementation = implementation.judge(counts.cipher_code, hottest)
    cost = None
    if profile.packets and not profile.overstates_time:
        cost = (counts.instructions or counts.untraced_ns or tunnel_ns) / profile.packets
        profile.per_packet, profile.per_packet_error, profile.crypto_per_packet = (
            {name: share * cost for name, share in table.items()}
            for table in (profile.shares, profile.share_error, profile.crypto_parts)
        )
    profile.functions = list_functions(tally.stacks, cost)
    profile.lines = lines_by_function(counts, samples)
    return profile
