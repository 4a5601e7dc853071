"""The OpenVPN build that a scenario asks for, with the key `openvpn`.

Each runner turns it into a program on its machines, and `lab/setup/sources.py` tells whether it
names a source that must first be built. `lab.programs.openvpn.Build` is what that
program turns out to be, and a result's `build` identifies the file that really ran.
"""

import re
from dataclasses import dataclass
from typing import Literal

from scenarios.errors import InvalidInput

INSTALLED = "openvpn"
DEBIAN_SOURCE = "debian:"  # The name of a Debian suite follows this.

CryptoLibraryName = Literal["openssl", "mbedtls", "wolfssl"]


@dataclass(frozen=True)
class WantedBuild:
    # "installed" is the OpenVPN that the machine has. A "version", such as 2.6, is one of those in
    # a guest's image. A "program" is a name to find on the machine's PATH, or the path of a
    # program or of a source.
    kind: Literal["installed", "version", "program"]
    text: str  # This is the key's value.

    @classmethod
    def parse(cls, text: str) -> "WantedBuild":
        if text == INSTALLED:
            return cls("installed", text)
        return cls("version" if re.fullmatch(r"2\.[3-7]", text) else "program", text)

    @property
    def version(self) -> str | None:
        """Returns the version that was asked for by number, or None."""
        return self.text if self.kind == "version" else None

    def program_outside_a_guest(self) -> str:
        """Returns the program to run on a machine that has no choice of versions."""
        if self.kind == "version":
            raise InvalidInput(
                f"Only a guest has a choice of versions, so openvpn={self.text} needs --runner "
                "qemu. Otherwise, give the path of an OpenVPN build."
            )
        return self.text
