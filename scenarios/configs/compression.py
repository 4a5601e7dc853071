"""Models OpenVPN's compression state: one algorithm and some flags, changed by each directive.

The flags mirror OpenVPN's own. `sends` lets the end compress what it sends, and `asym` lets it only
decompress. `stub-only` forbids real compression; a stub frames the packets and compresses nothing.
`swap` chooses the framing, `adaptive` pauses compression when it does not pay, `stubs-advertised`
announces only stubs to the peer, and `migrate` stands for `compress migrate`.

A side is one end's config, with the OpenVPN version that reads it. Its `own` directives are those
that it obeys itself, as opposed to those that it pushes. A directive's `first` is its first
argument.
"""

from dataclasses import dataclass, replace
from typing import Literal

from scenarios.configs.lines import Directive
from scenarios.configs.side import Side, WouldNotStart
from scenarios.configs.versions import Version

NAMES = ("compress", "comp-lzo", "comp-noadapt", "allow-compression")

Algorithm = Literal["none", "stub", "stub-v2", "lzo", "lz4", "lz4-v2"]
Flag = Literal["adaptive", "asym", "migrate", "sends", "stub-only", "stubs-advertised", "swap"]

# Each directive has the algorithm that it selects, the flags that it sets and the flags that it
# clears.
_EFFECTS: dict[str, tuple[Algorithm, set[Flag], set[Flag]]] = {
    "compress": ("stub", {"swap", "stubs-advertised"}, set()),
    "compress stub": ("stub", {"swap", "stubs-advertised"}, set()),
    "compress stub-v2": ("stub-v2", {"stubs-advertised"}, set()),
    "compress lzo": ("lzo", set(), {"swap", "adaptive"}),
    "compress lz4": ("lz4", {"swap"}, set()),
    "compress lz4-v2": ("lz4-v2", set(), set()),
    "comp-lzo": ("lzo", {"adaptive"}, {"swap"}),
    "comp-lzo adaptive": ("lzo", {"adaptive"}, {"swap"}),
    "comp-lzo yes": ("lzo", set(), {"swap", "adaptive"}),
    "comp-lzo no": ("stub", set(), {"swap", "adaptive"}),
}
_STUBS_ONLY = frozenset[Flag]({"stub-only", "stubs-advertised"})
# From this release on, OpenVPN checks `allow-compression` after it has read all directives, and a
# push that violates it ends the connection. Earlier releases refuse the directive itself.
_CHECKED_AFTER_PARSING_SINCE = (2, 6, 2)


@dataclass(frozen=True)
class Compression:
    version: Version
    algorithm: Algorithm = "none"
    flags: frozenset[Flag] = frozenset()
    line: Directive | None = None  # This directive set the algorithm.

    @property
    def is_real(self) -> bool:
        """Returns whether the algorithm can compress. A stub only frames the packets."""
        return self.algorithm in ("lzo", "lz4", "lz4-v2")

    @property
    def is_forbidden(self) -> bool:
        return self.is_real and "stub-only" in self.flags

    @property
    def sends_compressed(self) -> bool:
        return self.is_real and (self.version < (2, 5) or "sends" in self.flags)

    @property
    def framing(self) -> str:
        """Returns how a packet is marked when it is sent uncompressed.

        A "prefixed" packet gets a marker byte in front. In a "swapped" one, the marker replaces the
        first byte, which moves to the end. A "bare" one is unchanged, as in the v2 formats.
        """
        if self.algorithm in ("none", "stub-v2", "lz4-v2"):
            return "bare"
        return "swapped" if "swap" in self.flags else "prefixed"

    def is_understood_by(self, peer: "Compression") -> bool:
        """Returns whether the peer can decode the packets that this end sends."""
        if self.sends_compressed and self.algorithm != peer.algorithm:
            return False
        return self.framing == peer.framing

    def after(self, found: Directive) -> "Compression":
        """Returns the state after one more compression directive, or raises WouldNotStart."""
        if found.name == "allow-compression":
            return self._after_allow_compression(found)
        if found.name == "comp-noadapt":
            return replace(self, flags=self.flags - {"adaptive"})
        if found.first == "migrate":
            return Compression(self.version, "none", frozenset({"migrate"}), found)
        algorithm, sets, clears = _EFFECTS[found.text_without_push]
        flags = (self.flags - clears) | sets
        if self.version >= (2, 7):
            flags -= {"adaptive"}
        changed = Compression(self.version, algorithm, flags, found)
        if changed.is_forbidden and self.version < _CHECKED_AFTER_PARSING_SINCE:
            if not found.pushed:
                raise WouldNotStart(found, "`allow-compression no` forbids compression")
            # OpenVPN has already cleared the swap flag by the time it refuses comp-lzo.
            return replace(self, flags=self.flags - {"swap"}) if found.name == "comp-lzo" else self
        return changed

    def _after_allow_compression(self, found: Directive) -> "Compression":
        """Returns the state after `allow-compression no`, `asym` or `yes`. From 2.7 on, `yes` acts
        like `asym`."""
        if found.first == "no":
            if self.is_real:
                raise WouldNotStart(found, "`allow-compression no` forbids compression")
            return replace(self, flags=_STUBS_ONLY)
        if "stub-only" in self.flags:
            raise WouldNotStart(found, "`allow-compression no` cannot be taken back")
        if found.first == "yes" and self.version < (2, 7):
            return replace(self, flags=self.flags | {"sends"})
        return replace(self, flags=(self.flags - {"sends"}) | {"asym"})


def compression_of(side: Side) -> Compression:
    """Returns the compression state that the end's own config gives, before any push."""
    state = Compression(side.version)
    for found in side.own:
        if found.name in NAMES:
            state = state.after(found)
    if state.is_forbidden:
        raise WouldNotStart(state.line, "`allow-compression no` forbids compression")
    # From 2.6 on, a config that does not ask for compression forbids it, unless `compat-mode` names
    # an older release.
    is_strict = side.version >= (2, 6) and not side.compat_mode_is_before(2, 6, 0)
    if is_strict and not side.is_openvpn3 and not state.flags and not state.is_real:
        return replace(state, flags=_STUBS_ONLY)
    return state
