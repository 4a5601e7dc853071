"""What the table of cautions says about one code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# An invalid throughput is still a lower bound. The other figures are withheld. With `config`, all
# figures are true of what ran, but that was not what the user's config describes.
Figure = Literal["throughput", "cpu", "call", "bottleneck", "crypto", "ratio", "config"]


@dataclass(frozen=True)
class CautionRow:
    # A format string, or a function, of the caution's `role` and its values.
    sentence: str | Callable[..., str]
    invalidates: tuple[Figure, ...] = ()
