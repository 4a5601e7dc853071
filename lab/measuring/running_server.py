"""Reads what one running OpenVPN carries, loses and waits for, and how it is installed.

Each figure comes from the server's own sockets, device, thread or control group, so another
program's trouble is not blamed on it. The kernel counts IP fragments only for a whole network
namespace, and `_own_fragments` says when those count as the server's.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import PurePosixPath

from analysis.formats.causes import Load, Quota, Stall
from analysis.judgements.causes.installation import ControlGroup, Installation
from analysis.judgements.causes.sampled import FRAGMENTING, SampledShares
from lab.errors import MeasurementFailed, Unsupported
from lab.machines import control_groups, counters
from lab.machines.counters import Snapshot, ThreadState
from lab.programs import firewall, ip
from lab.programs.running_config import read_config
from lab.programs.running_openvpn import RunningOpenVPN
from scenarios.configs.side import Side
from scenarios.configs.versions import running_version
from tracing.probes.system_calls import call_name

_IDLE_CALLS = re.compile(r"p?poll.*|epoll_p?wait2?|p?select.*|_newselect|restart_syscall|number .*")
_FILE_CALLS = re.compile(r"p?writev?(64)?|f(data)?sync|ftruncate(64)?|open(at)?|lseek")
_SOCKET_CALLS = re.compile(r"read|recv.*|send.*|connect")
_FEWEST_FRAGMENTING_SAMPLES = 3
_SAME_COUNT = 0.03  # Two counters that differ by less than this share count the same packets.
_SKEW = 0.01


def parse_udp_drops(table: str) -> dict[int, int]:
    """Reads /proc/net/udp or udp6. Returns each socket's drops by its inode."""
    rows = (line.split() for line in table.splitlines())
    return {
        int(row[9]): int(row[12])
        for row in rows
        if len(row) == 13 and row[9].isdecimal() and row[12].isdecimal()
    }


def parse_receive_buffers(listing: str) -> dict[int, int]:
    """Reads `ss --udp --memory --extended --oneline`. Returns the buffers' bytes by inode."""
    found = re.findall(r"ino:(\d{1,15}) .*skmem:\(r\d+,rb(\d{1,15})", listing)
    return {int(inode): int(size) for inode, size in found}


def _own_fragments(fragmented: int, own_packets: int, all_packets: int, was_seen: bool) -> int:
    """Returns how many of a namespace's fragmented packets were certainly the server's.

    They all were if its samples show it fragmenting, or if there are just as many as it has
    packets. Otherwise every other packet of the namespace is assumed to have been one of them.
    """
    if was_seen or abs(fragmented - own_packets) <= _SAME_COUNT * own_packets:
        return min(fragmented, own_packets)
    others = max(all_packets - own_packets, 0)
    # The counters are not read in one instant, so a few of the others' packets may be missing.
    return min(fragmented - others, own_packets) if fragmented > (1 + _SKEW) * others else 0


class RunningServer:
    """Read `names_each_epoch` and `names_at_the_edges` in an observation, and then call `load`."""

    def __init__(self, openvpn: RunningOpenVPN) -> None:
        self.openvpn = openvpn
        self._machine, self.pid = machine, pid = openvpn.machine, openvpn.pid
        directives, self._config_path, self._is_config_whole = read_config(machine, pid)
        self._config = Side("server", running_version(openvpn.version), directives)
        # A namespace may have the DCO devices of several servers, and only a config tells whose.
        devices = openvpn.devices_by_pid.get(pid, [])
        named = [name for name in devices if name == self._config.value("dev")]
        self._devices = named or ([] if openvpn.uses_dco and devices[1:] else devices)
        self._groups = control_groups.parse_groups(machine.text(f"/proc/{pid}/cgroup"))
        quotas = ((group, control_groups.quota_cores(machine, group)) for group in self._groups)
        self._quotas = {group: cores for group, cores in quotas if cores}
        self._throttling_group: ControlGroup | None = None
        names = " ".join(openvpn.open_files.values())
        self._inodes = set(map(int, re.findall(r"socket:\[(\d{1,15})\]", names)))
        self._buffers: dict[int, int] = {}
        self._queues: dict[str, int] = {}
        with suppress(Unsupported, MeasurementFailed), machine.netns(of_pid=pid) as netns:
            self._queues = ip.queue_lengths(machine, netns)
            listing = machine.attempt(["ss", "-uanmeO"], netns=netns).stdout
            self._buffers = parse_receive_buffers(listing)
        allowed = re.search(r"Cpus_allowed:\s*([\da-f,]+)", machine.text(f"/proc/{pid}/status"))
        mask = int(allowed[1].replace(",", ""), 16) if allowed else -1
        online = re.findall(r"(?m)^cpu(\d{1,5}) ", machine.text("/proc/stat"))
        self._online_cores = len(online)
        self._cores = [int(core) for core in online if mask >> int(core) & 1]

    @cached_property
    def name(self) -> str:
        """Returns a name that stays the same when the server is restarted."""
        container = next((group.container for group in self._groups if group.container), None)
        own = PurePosixPath(self._config_path or "").stem or "+".join(self._devices) or "openvpn"
        return f"{container}/{own}" if container else own

    @property
    def identity(self) -> tuple[object, ...]:
        """Returns what a restarted server has in common with this one."""
        own = self._config_path or self._config.directives
        return own, self._groups[0].folder if self._groups else None

    def writes_status(self, path: str) -> bool:
        """Tells whether its `status` line names a file of this name."""
        return PurePosixPath(self._config.value("status")).name == PurePosixPath(path).name

    def _net(self, name: str) -> str:
        return f"/proc/{self.pid}/net/{name}"

    @property
    def names_each_epoch(self) -> list[str]:
        return [*self.openvpn.counter_names, f"state:{self.pid}"]

    @property
    def names_at_the_edges(self) -> list[str]:
        files = map(self._net, ("udp", "udp6", "snmp", "snmp6"))
        cores = f"cores:,{','.join(map(str, range(self._online_cores)))},"
        return [*files, *map(control_groups.statistics_file, self._quotas), cores]

    def _stall(self, state: ThreadState) -> tuple[str, str] | None:
        """Returns the kind and the name of what the thread waits for, unless that is packets."""
        if state.letter in "Tt":
            return "stopped", ""
        if state.letter not in "SD" or (state.call < 0 and state.letter == "S"):
            return None
        call = call_name(self.openvpn.architecture, state.call) if state.call >= 0 else ""
        if _IDLE_CALLS.fullmatch(call):
            return None
        target = self.openvpn.open_files.get(state.first_argument, "")
        if call.startswith("wait"):
            return "script", state.child
        # libc sends a message for syslog on a socket.
        is_a_file = PurePosixPath(target).is_absolute()
        if _FILE_CALLS.fullmatch(call) or (
            call.startswith("send") and not self._config.all("plugin")
        ):
            return "file", target if is_a_file else ""
        if call == "read" and is_a_file:
            return "other", call
        return ("socket", "") if _SOCKET_CALLS.fullmatch(call) else ("other", call)

    def _thread(self, snapshots: Sequence[Snapshot], load: Load) -> None:
        """Fills in for how long OpenVPN's thread waited for a core, and for anything else."""
        if not (states := [s for each in snapshots[:-1] for s in each.states.get(self.pid, ())]):
            return
        ready = sum(state.letter == "R" for state in states) / len(states)
        load.waiting_share = max(ready - load.cpu_share, 0)
        stalls = list(map(self._stall, states))
        load.stalls = [
            Stall.model_validate({"kind": kind, "name": name, "share": count / len(states)})
            for (kind, name), count in Counter(filter(None, stalls)).most_common(5)
        ]
        runs = (len(list(run)) for is_stalled, run in groupby(map(bool, stalls)) if is_stalled)
        load.longest_stall_seconds = max(runs, default=0) * load.seconds / len(states)

    def _quota(self, first: Snapshot, last: Snapshot) -> Quota | None:
        """Returns the quota of the control group that was throttled most often."""
        found = {}
        for group, cores in self._quotas.items():
            file = control_groups.statistics_file(group)
            if quota := control_groups.throttling(cores, first.files[file], last.files[file]):
                found[group] = quota
        self._throttling_group = max(found, key=lambda g: found[g].throttled_periods, default=None)
        return found[self._throttling_group] if self._throttling_group else None

    def _packets(self, snapshots: Sequence[Snapshot], load: Load) -> None:
        """Fills in what its devices carried and dropped, until the last moment that it had them."""
        listed = (counters.parse_devices(each.files[self._net("dev")]) for each in snapshots)
        readings = [each for each in listed if self._devices and each.keys() >= {*self._devices}]
        if len(readings) < 2:
            return
        early, late = (
            [each[name] for name in self._devices] for each in (readings[0], readings[-1])
        )
        grown = {
            field: sum(
                getattr(new, field) - getattr(old, field)
                for old, new in zip(early, late, strict=True)
            )
            for field in ("rx_packets", "tx_packets", "rx_bytes", "tx_bytes", "tx_drops")
        }
        if min(grown.values()) >= 0:
            load.packets_in, load.packets_out, load.bytes_in, load.bytes_out, drops = grown.values()
            if not self.openvpn.uses_dco:  # A DCO device has no queue.
                load.tun_drops = drops
                load.tun_queue_packets = self._queues.get(self._devices[0])

    def _sockets(self, first: Snapshot, last: Snapshot, load: Load) -> None:
        early, late = (
            parse_udp_drops(each.files[self._net("udp")] + each.files[self._net("udp6")])
            for each in (first, last)
        )
        if drops := {n: max(late[n] - early[n], 0) for n in self._inodes & {*early} & {*late}}:
            load.socket_drops = sum(drops.values())
            load.socket_buffer_bytes = self._buffers.get(max(drops, key=drops.__getitem__))

    def _fragments(
        self, first: Snapshot, last: Snapshot, sampled: SampledShares, load: Load
    ) -> None:
        early, late = (
            counters.parse_snmp(each.files[self._net("snmp")] + each.files[self._net("snmp6")])
            for each in (first, last)
        )
        # TCP makes no fragments, and a server without UDP sockets has no count of their drops.
        if not late or load.socket_drops is None or load.packets_in is None:
            return

        def grown(*names: str) -> int:
            versions = (
                re.sub(r"^(Ip|Udp|Icmp)", rf"\g<1>{v}", n) for n in names for v in ("", "6")
            )
            return sum(late[name] - early[name] for name in versions)

        passed_on = grown("IpForwDatagrams", "IpOutForwDatagrams")
        sent = grown("UdpOutDatagrams", "IcmpOutMsgs") + passed_on
        received = grown("UdpInDatagrams", "UdpNoPorts", "UdpInErrors", "IcmpInMsgs")
        # Connection tracking also joins the fragments of forwarded packets, and splits them again.
        received += min(passed_on, grown("IpFragOKs"))
        was_seen = sampled.counts[FRAGMENTING] >= _FEWEST_FRAGMENTING_SAMPLES
        load.fragmented_out = _own_fragments(
            grown("IpFragOKs"), load.packets_out or 0, sent, was_seen
        )
        arrived = load.packets_in + load.socket_drops
        load.fragmented_in = _own_fragments(grown("IpReasmOKs"), arrived, received, False)

    def load(
        self,
        snapshots: Sequence[Snapshot],
        sampled: SampledShares,
        offloaded: Mapping[str, float] | None = None,
    ) -> Load:
        """`snapshots` must all be from while it ran. With DCO the kernel does the work, and
        `offloaded` has the `cpu_share` and the `busiest_core_share` that the samples show."""
        first, last = snapshots[0], snapshots[-1]
        seconds = (last.at_ns - first.at_ns) / 1e9
        ran = last.times[self.pid].seconds - first.times[self.pid].seconds
        load = Load.model_validate(
            {"seconds": seconds, "cpu_share": ran / seconds, **(offloaded or {})}
        )
        if not offloaded:
            self._thread(snapshots, load)
            load.quota = self._quota(first, last)
            # If the server ended, its throttling is unknown, and might explain any waiting.
            if self._quotas and not load.quota:
                load.waiting_share = None
        if cores := [core for core in self._cores if core in first.cores and core in last.cores]:
            stolen = sum(
                last.cores[c].stolen_seconds - first.cores[c].stolen_seconds for c in cores
            )
            load.stolen_share = min(max(stolen / seconds / len(cores), 0), 1)
        self._packets(snapshots, load)
        self._sockets(first, last, load)
        self._fragments(first, last, sampled, load)
        return load

    def installation(self, codes: Sequence[str]) -> Installation:
        """Describes the server. It reads only what the fixes for the causes in `codes` need."""
        machine, pid = self._machine, self.pid
        in_container = any(group.container for group in self._groups)
        known = Installation(
            self._config,
            pid,
            self._config_path if self._is_config_whole else None,
            is_config_whole=self._is_config_whole,
            sees_the_labs_files=not (machine.remote or in_container or self._config.last("chroot")),
            devices=tuple(self._devices),
            uses_dco=self.openvpn.uses_dco,
            pinned_among=self._online_cores if len(self._cores) < self._online_cores else None,
            throttling_group=self._throttling_group,
        )
        if not codes:
            return known
        spaces = machine.attempt(["readlink", f"/proc/{pid}/ns/net", "/proc/self/ns/net"]).stdout
        limit = machine.text("/proc/sys/net/core/rmem_max")
        weighted = (group for group in self._groups if control_groups.has_weight(machine, group))
        known = replace(
            known,
            in_own_network=len(set(spaces.split())) > 1,
            has_autogroup=machine.text("/proc/sys/kernel/sched_autogroup_enabled") == "1"
            and bool(machine.text(f"/proc/{pid}/autogroup")),
            own_group=next(weighted, None),
            largest_socket_buffer_bytes=int(limit) if limit.isdecimal() else None,
        )
        with suppress(Unsupported, MeasurementFailed), machine.netns(of_pid=pid) as netns:
            if "fragments" in codes:
                known = replace(known, path_mtu=ip.lowest_path_mtu(machine, netns))
            if "firewall" in codes:
                known = replace(known, longest_chain=firewall.longest_chain(machine, netns))
        return known
