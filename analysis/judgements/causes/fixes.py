"""Words the fix for each cause, for the server's own version, config and surroundings.

A later line of a config overrides an earlier one, so the lines can be added at its end.
"""

from collections.abc import Callable
from pathlib import PurePosixPath

from analysis.formats.causes import CauseCode, Load, Remedy
from analysis.judgements.causes.installation import ControlGroup, Installation
from analysis.judgements.causes.sampled import SampledShares
from scenarios.advice.logins import INSTALLED_WRAPPER, WRAPPER
from scenarios.configs.blocking import can_defer
from scenarios.configs.lines import Directive
from scenarios.text import shell_line, shell_word

_SOCKET_BUFFER_BYTES, _TUN_QUEUE_PACKETS = 2 << 20, 2000
_USUAL_MTU, _SAFE_MTU = 1500, 1280  # Every path that carries IPv6 carries the second.
_MOST_HEADER_BYTES = 120  # of IPv6, UDP and a CBC cipher with SHA-256
_NICE, _WEIGHT = -15, 10_000
_SCRIPTS = (
    *("auth-user-pass-verify", "client-connect", "client-disconnect"),
    *("learn-address", "tls-verify"),
)


def _commands(server: Installation, *lines: str) -> list[str]:
    return list(lines) if server.pid else []


def _in_its_network(server: Installation, *words: str) -> str:
    enter = ("nsenter", "-t", str(server.pid), "-n") if server.in_own_network else ()
    return shell_line([*enter, *words])


def _offload_advice(server: Installation) -> str:
    if server.config.version < (2, 6):
        return "Upgrade to OpenVPN 2.6 or later, which can hand its packets to the kernel (DCO)."
    package = "openvpn-dco-dkms" if server.config.version < (2, 7) else "ovpn, in Linux 6.16"
    text = f"Let the kernel move the packets (DCO): install its module ({package}) and restart."
    if server.config.last("disable-dco"):
        text += " Remove `disable-dco` from the config."
    if server.config_path:
        command = shell_line(["ovpnlab", "advise", server.config_path])
        text += f" `{command}` lists the lines that prevent it."
    return text


def _cpu(_load: Load, sampled: SampledShares, server: Installation) -> Remedy:
    if server.uses_dco:
        spread = "Spread the network card's interrupts over more cores, with `ethtool -L` or RPS."
        return Remedy(advice=f"The kernel already moves the packets. {spread}")
    version, is_tls = server.config.version, server.config.keying != "static"
    wants_chacha = sampled.cipher_in_software and version >= (2, 5)
    if is_tls and version >= (2, 4) and (sampled.uses_hmac or wants_chacha):
        directive = "data-ciphers" if version >= (2, 5) else "ncp-ciphers"
        best = "CHACHA20-POLY1305" if wants_chacha else "AES-256-GCM"
        others = server.config.value("data-ciphers") or server.config.value("ncp-ciphers")
        others = others or "AES-256-GCM:AES-128-GCM"
        names = dict.fromkeys([best, *filter(None, others.upper().split(":"))])
        why = "this CPU runs AES in software" if wants_chacha else "it needs a separate HMAC"
        advice = f"The cipher takes {sampled.share('crypto'):.0%} of the time, since {why}."
        if not server.is_config_whole:  # A new list would lock out the clients of the unread one.
            return Remedy(
                advice=f"{advice} Put {best} first in its `{directive}`, and keep the rest."
            )
        return Remedy(
            advice=f"{advice} Prefer {best}. Clients that do not offer it keep their cipher.",
            config_lines=[f"{directive} {_config_word(':'.join(names))}"],
        )
    return Remedy(
        advice=f"{_offload_advice(server)} Or share the users among several OpenVPN processes, one "
        "for each core, each with its own port and subnet."
    )


def _polling(_load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    config = server.config
    is_udp_server = config.in_server_mode and not config.value("proto").startswith("tcp")
    if is_udp_server and config.version < (2, 7) and not config.last("fast-io", "shaper"):
        advice = "With `fast-io`, this server skips that check while a packet waits to be sent."
        return Remedy(advice=advice, config_lines=["fast-io"])
    return Remedy(
        advice=f"No directive turns this off here. {_offload_advice(server)} Or build OpenVPN "
        "with the two-line change in the lab's docs/patch.md."
    )


def _set_on(group: ControlGroup, setting: str, flags: str, file: str, value: object) -> str:
    """Returns the command that changes a control group through whatever manages it."""
    if group.container:
        return f"{group.engine} update {flags} {group.container}"
    if group.unit:
        return shell_line(["systemctl", "set-property", group.unit, setting])
    return f"echo {value} > {shell_word(f'{group.folder}/{file}')}"


def _contention(load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    if (load.stolen_share or 0) >= (load.waiting_share or 0) / 2:
        return Remedy(advice="Other guests take this machine's cores. Move it to dedicated ones.")
    pid, commands = server.pid, [f"renice -n {_NICE} -p {server.pid}"]
    if group := server.own_group:
        file = "cpu.shares" if group.is_version_1 else "cpu.weight"
        flags = f"--cpu-shares {10 * _WEIGHT}"
        commands.append(_set_on(group, f"CPUWeight={_WEIGHT}", flags, file, _WEIGHT))
    elif server.has_autogroup:
        commands.append(f"echo {_NICE} > /proc/{pid}/autogroup")
    if server.pinned_among:
        commands.append(f"taskset -a -cp 0-{server.pinned_among - 1} {pid}")
    return Remedy(
        advice="Give OpenVPN priority over the other work, which `top` shows.",
        commands=_commands(server, *commands),
        config_lines=[f"nice {_NICE}"],
    )


def _quota(_load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    advice = "Lift the quota, or raise it to a whole core at least."
    if not (group := server.throttling_group):
        return Remedy(advice=advice)
    file, unlimited = ("cpu.cfs_quota_us", -1) if group.is_version_1 else ("cpu.max", "max")
    # Docker cannot remove a limit that was given with --cpus, only change it.
    command = _set_on(group, "CPUQuota=", '--cpus "$(nproc)"', file, unlimited)
    return Remedy(advice=advice, commands=[command])


def _socket_buffer(load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    # Linux doubles the size that it is asked for, so this doubles a buffer that is large already.
    size = max(_SOCKET_BUFFER_BYTES, load.socket_buffer_bytes or 0)
    advice, commands = "Give the socket a larger buffer.", []
    if (limit := server.largest_socket_buffer_bytes) is not None and limit < size:
        advice += f" The kernel allows only {limit:,} bytes, so raise that limit first."
        setting, file = f"net.core.rmem_max={size}", "/etc/sysctl.d/90-openvpn-buffer.conf"
        commands = [f"sysctl -w {setting}", f"echo {setting} >> {file}"]
    return Remedy(advice=advice, commands=commands, config_lines=[f"rcvbuf {size}"])


def _tun_queue(load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    length = str(max(_TUN_QUEUE_PACKETS, 2 * (load.tun_queue_packets or 0)))
    commands = (
        _in_its_network(server, "ip", "link", "set", "dev", device, "txqueuelen", length)
        for device in server.devices
    )
    return Remedy(
        advice="Give the tun device a longer queue.",
        commands=_commands(server, *commands),
        config_lines=[f"txqueuelen {length}"],
    )


def _fragments(_load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    config, mtu = server.config, server.path_mtu or _USUAL_MTU
    set_mtu = config.value("tun-mtu")
    lets_large_through = config.value("mssfix") == "0" or (set_mtu and set_mtu != "1500")
    if mtu < _USUAL_MTU or lets_large_through:
        advice = f"Keep the tunnel's packets within the path's MTU of {mtu:,} bytes."
    else:
        mtu = _SAFE_MTU
        advice = (
            f"No link of this server shows the path's MTU, so keep the packets to {mtu:,} bytes."
        )
    if config.version < (2, 6):
        advice += " This version can do that only for TCP inside the tunnel."
        return Remedy(advice=advice, config_lines=[f"mssfix {mtu - 48}"])
    lines = [f"mssfix {mtu} mtu", f"tun-mtu {(inner := mtu - _MOST_HEADER_BYTES)}"]
    advice += " `mssfix` does it for TCP inside the tunnel, and `tun-mtu` for all other traffic."
    may_carry_ipv6 = config.last("server-ipv6", "ifconfig-ipv6") or not server.is_config_whole
    if inner < _SAFE_MTU and may_carry_ipv6:
        return Remedy(advice=f"{advice} IPv6 allows no smaller `tun-mtu`.", config_lines=lines[:1])
    if config.in_server_mode:
        lines.append(f'push "tun-mtu {inner}"')
    else:
        advice += " Add the same lines at the other end."
    return Remedy(advice=advice, config_lines=lines)


def _config_word(text: str) -> str:
    """Returns the text as one word of a config."""
    if text and all(each.isalnum() or each in ":?-_./" for each in text):
        return text
    escaped = "".join(each for each in text if each.isprintable()).replace("\\", "\\\\")
    return '"' + escaped.replace('"', '\\"') + '"'


def _deferred_line(script: Directive) -> str:
    """A script's arguments could hold a secret, so a placeholder stands for them."""
    program, _, arguments = script.first.strip().partition(" ")
    command = f"{INSTALLED_WRAPPER} {program}{' YOUR-ARGUMENTS' if arguments else ''}"
    method = [word for word in script.arguments[1:] if word in ("via-file", "via-env")]
    return " ".join([script.name, _config_word(command), *method])


def _script(name: str, server: Installation) -> Remedy:
    scripts = list(filter(None, map(server.config.last, _SCRIPTS)))
    # The kernel keeps the first 15 letters of a program's name.
    named = [s for s in scripts if PurePosixPath(s.first.partition(" ")[0]).name[:15] == name]
    suspects = named or scripts
    deferrable = [
        each
        for each in suspects
        if can_defer(each.name, server.config.version) and WRAPPER.name not in each.first
    ]
    advice = []
    if deferrable:
        advice.append(
            "Let the script run in the background, through the lab's wrapper. Its answer still "
            "decides, but several copies of it may then run at once. Skip this for a script that "
            "asks for a second factor. Under systemd, raise the unit's `LimitNPROC` and "
            "`TasksMax`, or logins may be refused."
        )
    if deferrable and not server.sees_the_labs_files:
        advice.append(
            f"First copy the lab's `{WRAPPER}` to where this OpenVPN sees it as "
            f"`{INSTALLED_WRAPPER}`, and make it executable."
        )
    if others := [f"`{each.name}`" for each in suspects if each not in deferrable]:
        advice.append(
            f"This OpenVPN always waits for its {' and '.join(others)} script. Make it return at "
            "once, by putting `&` after its slow commands."
        )
    install = shell_line(["install", "-m", "755", WRAPPER, INSTALLED_WRAPPER])
    return Remedy(
        advice=" ".join(advice) or "Make the script return at once, and work in the background.",
        commands=_commands(server, install) if deferrable and server.sees_the_labs_files else [],
        config_lines=list(map(_deferred_line, deferrable)),
    )


def _blocked(load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    stall, config = load.stalls[0], server.config
    if stall.kind == "script":
        return _script(stall.name, server)
    if stall.kind == "stopped":
        command = f"kill -CONT {server.pid}"
        return Remedy(advice="Let it go on, and find what stops it.", commands=[command])
    if stall.kind == "file":
        name = PurePosixPath(stall.name).name
        if name and name == PurePosixPath(config.value("status")).name:
            advice = "Keep the status file in memory."
            return Remedy(advice=advice, config_lines=["status /run/openvpn-status.log"])
        return Remedy(
            advice="Whatever takes its log is too slow. Log less, and to a local disk. Remove "
            "any other `log` or `log-append` line.",
            config_lines=["verb 3", "log-append /var/log/openvpn.log"],
        )
    if stall.kind != "socket" or (server.is_config_whole and not config.all("plugin")):
        return Remedy(
            advice="It waits for something that the lab cannot name. See whether the machine "
            "swaps or its disk is slow, with `vmstat 1`."
        )
    uses_pam = any("auth-pam" in plugin.first for plugin in config.all("plugin"))
    is_deferred = any(each.first == "deferred_auth_pam" for each in config.all("setenv"))
    if uses_pam and not is_deferred and config.version >= (2, 5):
        advice = "Let the PAM plug-in check passwords in the background."
        return Remedy(advice=advice, config_lines=["setenv deferred_auth_pam 1"])
    return Remedy(advice="A plug-in that waits stops all traffic. Turn on its deferred mode.")


def _logging(_load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    if server.config.logs_each_packet or not server.config.directives:
        advice = "Lower the log level. From `verb 5` on, OpenVPN logs every packet; 3 keeps logins."
        return Remedy(advice=advice, config_lines=["verb 3"])
    return Remedy(
        advice="Look in the log for a message that repeats, and fix what it names. Until then, "
        "let OpenVPN skip repeats.",
        config_lines=["verb 3", "mute 20"],
    )


def _firewall(_load: Load, _sampled: SampledShares, server: Installation) -> Remedy:
    advice = (
        "Accept the packets of connections that the rules have already allowed, before the other "
        "rules. Then only a connection's first packet passes them all. Rules that count, limit or "
        "mark every packet must stay in front."
    )
    if not (chain := server.longest_chain):
        return Remedy(advice=f"{advice} With nftables that is `ct state established accept`.")
    words = ["nft", "insert", "rule", chain.family, chain.table, chain.name]
    words += ["ct", "state", "established,related", "accept"]
    if chain.tool != "nft":
        words = [chain.tool, "-t", chain.table, "-I", chain.name, "-m", "conntrack"]
        words += ["--ctstate", "ESTABLISHED,RELATED", "-j", "ACCEPT"]
    return Remedy(
        advice=f"The chain `{chain.name}` has {chain.rules:,} rules. {advice} Add the rule to "
        "your saved firewall too.",
        commands=[_in_its_network(server, *words)],
    )


FIXES: dict[CauseCode, Callable[[Load, SampledShares, Installation], Remedy]] = {
    "cpu": _cpu,
    "cpu-contention": _contention,
    "cpu-quota": _quota,
    "socket-buffer": _socket_buffer,
    "tun-queue": _tun_queue,
    "fragments": _fragments,
    "blocked": _blocked,
    "logging": _logging,
    "firewall": _firewall,
    "tls-polling": _polling,
}
