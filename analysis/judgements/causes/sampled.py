"""Takes from an OpenVPN's sampled stacks the shares that point to a cause."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tracing.classification import classify, rules
from tracing.profile import Profile, sampling_error
from tracing.stacks import Stacks, split_frame

_FEWEST_SAMPLES = 30
_HMAC, _AES, FRAGMENTING = "crypto/hmac", "aes", "fragmenting"


@dataclass(frozen=True)
class SampledShares:
    counts: Counter[str] = field(default_factory=Counter)  # the samples by category and by label
    total: int = 0
    cipher_in_software: bool = False  # AES runs without the CPU's instructions for it.

    def share(self, name: str) -> float:
        return self.counts[name] / max(self.total, 1)

    def at_least(self, name: str) -> float:
        """Returns the lower end of a share's 95% interval, so that chance names no cause."""
        if self.total < _FEWEST_SAMPLES:
            return 0
        return max(self.share(name) - sampling_error(self.counts[name], self.total), 0)

    @property
    def uses_hmac(self) -> bool:
        return self.at_least(_HMAC) > 0


def sampled_shares(profile: Profile | None, stacks: Stacks) -> SampledShares:
    counts = Counter[str]()
    for (_, frames), ticks in stacks.items():
        label = classify.label_of(frames)
        names = {label, classify.category_of(label)}
        # Only what OpenVPN's own send splits is the tunnel's. A write to the tun device may
        # forward a packet that is split on its way to somewhere else.
        for depth, frame in enumerate(frames):
            if re.fullmatch(rules.FRAGMENTING, split_frame(frame)[0]):
                callers = {classify.label_of(frames[:above]) for above in range(depth)}
                if "socket-io" in callers or any("udp_tunnel" in each for each in frames[:depth]):
                    names.add(FRAGMENTING)
        if label in rules.IN_THE_CIPHER and "aes" in frames[-1].lower():
            names.add(_AES)
        counts.update(dict.fromkeys(names, ticks))
    code = profile.implementation if profile else None
    in_software = bool(code and not code.aes_instructions and counts[_AES] >= counts["crypto"] / 5)
    return SampledShares(counts, stacks.total(), in_software)
