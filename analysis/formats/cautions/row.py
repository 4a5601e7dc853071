"""Defines a row of the table of cautions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# These are the figures that a caution can invalidate. An invalid throughput is still shown, as a
# lower bound. The other figures are withheld. `config` means that all figures are true of what ran,
# but that this differs from what the user's config describes.
Figure = Literal["throughput", "cpu", "call", "bottleneck", "crypto", "ratio", "config", "cost"]


@dataclass(frozen=True)
class CautionRow:
    # This is a format string or a function. Either one gets the caution's `role` and its values.
    sentence: str | Callable[..., str]
    invalidates: tuple[Figure, ...] = ()
