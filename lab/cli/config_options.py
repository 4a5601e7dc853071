"""The flags and cautions that are shared by the commands that read a user's configs."""

from typing import TYPE_CHECKING, Annotated

import typer

from scenarios.errors import InvalidInput

if TYPE_CHECKING:
    from analysis.formats.cautions import Caution
    from scenarios.config import Choices, ConfigReading

_VERSION = "The OpenVPN that the {} runs, {}; 2.6 unless its config shows another."

ServerVersion = Annotated[
    str | None, typer.Option(metavar="VERSION", help=_VERSION.format("server", "2.3 to 2.7"))
]
ClientVersion = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION", help=_VERSION.format("client", "2.3 to 2.7, or 3 for OpenVPN Connect")
    ),
]
Instance = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which instance of an OpenWrt file to read.")
]


def choices_of(
    server_version: str | None, client_version: str | None, instance: str | None
) -> "Choices":
    """Parses the values of --server-version, --client-version and --instance."""
    from scenarios.config import Choices
    from scenarios.configs.versions import OPENVPN3, Version, parse_version

    def parsed(role: str, text: str | None) -> Version | None:
        try:
            return None if text is None else parse_version(text)
        except InvalidInput as error:
            raise InvalidInput(f"--{role}-version: {error}") from None

    if parsed("server", server_version) == OPENVPN3:
        raise InvalidInput("--server-version: OpenVPN 3 is only a client. Give 2.3 to 2.7.")
    name = None if instance is None else instance.strip()
    return Choices(parsed("server", server_version), parsed("client", client_version), name)


def cautions_of(reading: "ConfigReading") -> "list[Caution]":
    """Returns a caution for each feature of the configs that the lab cannot reproduce, such as a
    tap device. It says that the figures are those of a similar set-up, a stand-in."""
    from analysis.formats.cautions import caution

    return [caution("stand-in", each.role, kind=each.kind) for each in reading.omissions]
