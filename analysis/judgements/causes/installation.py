"""Describes how an OpenVPN is installed, so that a fix can suit it."""

from dataclasses import dataclass

from scenarios.configs.side import Side


@dataclass(frozen=True)
class Chain:
    """A chain of firewall rules."""

    tool: str  # nft, or the iptables command that owns the chain
    family: str
    table: str
    name: str
    rules: int


@dataclass(frozen=True)
class ControlGroup:
    """A control group with the CPU controller."""

    folder: str
    is_version_1: bool
    unit: str | None = None  # the systemd unit or slice that it is
    container: str | None = None  # the ID of the container that it is
    engine: str = "docker"


@dataclass(frozen=True)
class Installation:
    config: Side  # It has no directives if the config cannot be read.
    pid: int | None = None  # A tunnel of the lab's has none, and so gets no commands.
    config_path: str | None = None
    is_config_whole: bool = True  # All its config files could be read.
    sees_the_labs_files: bool = True  # It runs on this machine, in no container and no chroot.
    devices: tuple[str, ...] = ()
    uses_dco: bool = False
    in_own_network: bool = False  # It is in another network namespace than the machine's.
    pinned_among: int | None = None  # the machine's cores, if it may not use all of them
    has_autogroup: bool = False  # The kernel shares the CPU among sessions, whatever their nice is.
    own_group: ControlGroup | None = None
    throttling_group: ControlGroup | None = None
    largest_socket_buffer_bytes: int | None = None
    path_mtu: int | None = None  # the lowest of its namespace's links and routes
    longest_chain: Chain | None = None
