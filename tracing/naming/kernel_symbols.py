"""Names kernel addresses from the text of /proc/kallsyms."""

import re
from bisect import bisect_right
from functools import lru_cache

from tracing import stacks

# Skips Arm's mapping symbols and the markers at a section's edges, which share their address with a
# function.
_A_FUNCTION = rb"(?!\$|__\w+_text_(?:start|end)$).+"


class KernelSymbols:
    def __init__(self, kallsyms: bytes) -> None:
        # All addresses have the same width, so the lines sort as text. A line is parsed only when
        # an address falls into it.
        self._lines = sorted(re.findall(rb"(?m)^[0-9a-f]+ [tTwW] " + _A_FUNCTION, kallsyms))
        self._width = self._lines[0].index(b" ") if self._lines else 0
        # Other tasks reach ever new addresses, and `watch` runs for weeks, so this is bounded.
        self.frame = lru_cache(maxsize=1 << 12)(self._name)

    @property
    def hidden(self) -> bool:
        """Tells whether the addresses are hidden. With kptr_restrict=2, even root reads 0."""
        return not self._lines or int(self._lines[-1][: self._width], 16) == 0

    def _name(self, address: int) -> str:
        """Returns the frame, as `function [kernel]` or `function [kernel:MODULE]`, of the last
        symbol at or before `address`."""
        # `~` sorts after the space that follows an address, so a symbol at this very address is
        # found.
        place = bisect_right(self._lines, b"%0*x~" % (self._width, address)) - 1
        if place < 0 or self.hidden:
            return stacks.frame(stacks.UNKNOWN, stacks.KERNEL)
        start, _, name, *module = self._lines[place].decode(errors="replace").split()
        # kallsyms has no sizes. No function is 128 KiB long, so this code was loaded after the list
        # was read.
        if address - int(start, 16) > 1 << 17:
            return stacks.frame(stacks.UNKNOWN, stacks.KERNEL)
        origin = f"{stacks.KERNEL}:{module[0].strip('[]')}" if module else stacks.KERNEL
        return stacks.frame(stacks.source_name(name), origin)
