"""The kernel's counters at one end, as the supervisor's `watch` prints them."""

from collections import defaultdict
from dataclasses import dataclass, field

from analysis.formats.result import EndCounters


@dataclass(frozen=True)
class Device:
    rx_bytes: int
    rx_packets: int
    rx_drops: int
    tx_bytes: int
    tx_packets: int
    tx_drops: int


@dataclass
class Sockets:
    """Summed over one process's sockets."""

    received_bytes: int = 0
    retransmits: int = 0
    drops: int = 0
    mss_bytes: int = 0  # of the one that sent most
    _most_sent: int = -1

    def add(self, kind: str, values: list[int]) -> None:
        if kind == "udp":
            self.drops += values[0]
            return
        received, sent, retransmits, mss = values
        self.received_bytes += received
        self.retransmits += retransmits
        if sent > self._most_sent:
            self._most_sent, self.mss_bytes = sent, mss


@dataclass
class Snapshot:
    at_ns: int
    sockets: dict[int, Sockets] = field(default_factory=dict)
    files: defaultdict[str, str] = field(default_factory=lambda: defaultdict(str))


def parse_watch(text: str) -> list[Snapshot]:
    """Raises ValueError or LookupError on anything that `watch` would not print."""
    snapshots: list[Snapshot] = []
    path, pid = "", 0
    for line in text.splitlines():
        kind, _, rest = line.partition(" ")
        if line.startswith("|"):
            snapshots[-1].files[path] += line[1:] + "\n"
        elif kind == "at":
            snapshots.append(Snapshot(int(rest)))
        elif kind == "file":
            path = rest
        elif kind == "process":
            snapshots[-1].sockets[pid := int(rest)] = Sockets()
        else:
            snapshots[-1].sockets[pid].add(kind, [int(value) for value in rest.split()])
    return snapshots


def parse_devices(text: str) -> dict[str, Device]:
    """/proc/net/dev"""
    devices = {}
    for line in text.splitlines():
        name, _, rest = line.rpartition(":")
        if len(values := rest.split()) == 16 and all(map(str.isdecimal, values)):
            devices[name.strip()] = Device(*(int(values[n]) for n in (0, 1, 3, 8, 9, 11)))
    return devices


def parse_snmp(text: str) -> defaultdict[str, int]:
    """/proc/net/snmp and snmp6, with the names of snmp6: `IpFragCreates`, `Ip6FragCreates`."""
    counts: defaultdict[str, int] = defaultdict(int)
    names: list[str] = []
    for words in map(str.split, text.splitlines()):
        if len(words) == 2 and not words[0].endswith(":"):
            counts[words[0]] = int(words[1])
        elif words and not words[1].lstrip("-").isdecimal():
            names = [words[0].rstrip(":") + name for name in words[1:]]
        else:
            counts.update(zip(names, map(int, words[1:]), strict=False))
    return counts


def parse_core_times(text: str) -> dict[int, tuple[float, float]]:
    """Each core's idle and stolen seconds, from /proc/stat, which counts in hundredths."""
    times = {}
    for name, *ticks in map(str.split, text.splitlines()):
        if name.startswith("cpu") and name != "cpu":
            times[int(name[3:])] = (int(ticks[3]) + int(ticks[4])) / 100, int(ticks[7]) / 100
    return times


@dataclass(frozen=True)
class Watchlist:
    """What to read at one end, and how to make a EndCounters of it."""

    openvpn: int
    sender: int | None
    receiver: int | None
    core: int
    link_device: str
    tun_device: str
    datagram_bytes: int | None

    @property
    def _inner(self) -> str:
        return f"/proc/{self.receiver or self.sender}/net"

    @property
    def _outer(self) -> str:
        return f"/proc/{self.openvpn}/net"

    def arguments(self) -> list[str | int]:
        inner = [f"{self._inner}/dev", f"{self._inner}/snmp"]
        payload = [self.receiver, *(inner if self.datagram_bytes else [])]
        rest = [self.sender, self.openvpn, *([] if self.datagram_bytes else inner), "/proc/stat"]
        rest += [f"/proc/{self.openvpn}/{name}" for name in ("schedstat", "stat")]
        rest += [f"{self._outer}/{name}" for name in ("dev", "snmp", "snmp6")]
        return [word for word in (*payload, "--", *rest) if word]

    def payload_so_far(self, snapshot: Snapshot) -> int:
        """The bytes that have reached iperf3's sockets here."""
        if self.receiver is None:
            return 0
        sockets = snapshot.sockets[self.receiver]
        if not self.datagram_bytes:
            return sockets.received_bytes
        # A UDP socket counts only its drops. All else on the tun device is our own echoes.
        arrived = parse_devices(snapshot.files[f"{self._inner}/dev"])[self.tun_device].rx_packets
        echoes = parse_snmp(snapshot.files[f"{self._inner}/snmp"])["IcmpInMsgs"]
        return (arrived - echoes - sockets.drops) * self.datagram_bytes

    def _totals(self, snapshot: Snapshot) -> dict[str, float | None]:
        files, own = snapshot.files, snapshot.sockets[self.openvpn]
        tun = parse_devices(files[f"{self._inner}/dev"])[self.tun_device]
        link = parse_devices(files[f"{self._outer}/dev"])[self.link_device]
        snmp = parse_snmp(files[f"{self._outer}/snmp"] + files[f"{self._outer}/snmp6"])
        idle, stolen = parse_core_times(files["/proc/stat"])[self.core]
        ran, waited = cpu_seconds(
            files[f"/proc/{self.openvpn}/schedstat"], files[f"/proc/{self.openvpn}/stat"]
        )
        return {
            "seconds": snapshot.at_ns / 1e9,
            "payload_bytes": self.payload_so_far(snapshot),
            "tun_bytes_in": tun.rx_bytes,
            "tun_bytes_out": tun.tx_bytes,
            "tun_packets": tun.rx_packets + tun.tx_packets,
            "link_bytes_sent": link.tx_bytes,
            "tun_drops": tun.rx_drops + tun.tx_drops,
            "socket_drops": own.drops,
            "link_drops": link.tx_drops + snmp["UdpSndbufErrors"] + snmp["Udp6SndbufErrors"],
            "ip_fragments": snmp["IpFragCreates"] + snmp["Ip6FragCreates"],
            "retransmits": snapshot.sockets[self.sender].retransmits if self.sender else 0,
            "outer_retransmits": own.retransmits,
            "openvpn_cpu_seconds": ran,
            "openvpn_wait_seconds": waited,
            "core_idle_seconds": idle,
            "steal_seconds": stolen,
        }

    def load(self, first: Snapshot, last: Snapshot) -> EndCounters:
        before, after = self._totals(first), self._totals(last)
        return EndCounters.model_validate(
            {
                name: None if value is None else value - (before[name] or 0)
                for name, value in after.items()
            }
        )


def cpu_seconds(schedstat: str, stat: str) -> tuple[float, float | None]:
    """A process's time on a core and, if the kernel keeps it, its time waiting for one."""
    if len(fields := schedstat.split()) == 3 and int(fields[0]):
        return int(fields[0]) / 1e9, int(fields[1]) / 1e9
    fields = stat.rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100, None
