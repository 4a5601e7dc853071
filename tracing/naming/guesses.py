"""Infers names for the functions that have no symbol.

OpenVPN's functions are matched against a table of its source. Crypto routines are recognised by
their code.
"""

from collections.abc import Callable
from pathlib import Path

from tracing.machine_code.architecture import Architecture
from tracing.machine_code.elf import Bounds, Elf
from tracing.naming.crypto_routines import CryptoRoutines
from tracing.naming.openvpn_names import OpenVpnNames


class InferredNames:
    def __init__(
        self,
        elf: Elf,
        architecture: Architecture,
        all_bounds: Callable[[], list[Bounds]],
        cache: Path | None,
    ) -> None:
        self._elf = elf
        self._openvpn = OpenVpnNames(elf, architecture, all_bounds, cache)
        self._routines = CryptoRoutines(elf, architecture, all_bounds, cache)

    def prepare(self) -> None:
        """Does the slow first steps now, so that later look-ups are quick."""
        if not self._elf.section(".symtab"):
            self._openvpn.at(0)
        self._routines.prepare()

    def name(self, address: int, bounds: Bounds) -> str | None:
        """Returns the inferred name of the function at `address`, or None.

        `bounds` enclose the address. On armv7 they may hold more than one function.
        """
        return self._openvpn.at(address) or self._routines.name(bounds)
